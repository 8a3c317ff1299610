//! The release archive and the README's quick start. Both use the debug binary that Cargo has just built,
//! since a release build would take longer than the whole suite.

use std::{fs, path::Path};

use anyhow::Result;
use segue_rig::{Process, Signal};
use tempfile::TempDir;

use crate::support::{
    SEGUE, code_blocks, command, in_checkout, output, read, ready_at, request, shown, subscribe,
};

const ANY_PORTS: [(&str, &str); 2] = [("SEGUE_LISTEN", "127.0.0.1:0"), ("SEGUE_ADMIN_LISTEN", "127.0.0.1:0")];

#[tokio::test]
async fn the_release_archive_serves_the_demo_from_an_empty_folder() -> Result<()> {
    let (download, empty) = (TempDir::new()?, TempDir::new()?);
    let run = |program: &Path, args: &[&str]| output(command(program, download.path()).args(args));
    let archive = run(&in_checkout("scripts/release"), &["--binary", SEGUE, "--out", "."])?;
    let archive = archive.trim().trim_start_matches("./");
    let checksum = run(Path::new("openssl"), &["dgst", "-sha256", "-r", archive])?;
    assert_eq!(fs::read_to_string(download.path().join(format!("{archive}.sha256")))?, checksum);

    run(Path::new("tar"), &["-xzf", archive])?;
    let unpacked = download.path().join(archive.trim_end_matches(".tar.gz"));
    for file in ["LICENSE-MIT", "LICENSE-APACHE", "docs/deploying.md", "deploy/systemd/segue.socket"] {
        assert_eq!(fs::read_to_string(unpacked.join(file))?, read(file));
    }
    let segue = unpacked.join("segue");
    assert_eq!(run(&segue, &["--version"])?, format!("segue {}\n", env!("CARGO_PKG_VERSION")));
    let complete = "source completions/segue.bash; COMP_WORDS=(segue serve --drain-d); COMP_CWORD=2
                    _segue segue --drain-d serve; echo ${COMPREPLY[@]}";
    assert_eq!(output(command("bash", &unpacked).args(["-c", complete]))?, "--drain-delay\n");

    let mut serve = command(&segue, empty.path());
    serve.args(["serve", "--dev"]).envs(ANY_PORTS);
    let node = Process::spawn(serve)?;
    let address = ready_at(&node).await?;
    for (route, file) in [("/", "index.html"), ("/demo.js", "demo.js"), ("/demo.css", "demo.css")] {
        let answer = request(address, &format!("GET {route}"), "").await?;
        assert!(answer.ends_with(&read(&format!("src/demo/{file}"))), "{route}: {answer}");
    }
    Ok(())
}

/// As written, except that `cargo run --profile quick --` is the built binary and the ports are free ones.
#[tokio::test]
async fn the_readmes_quick_start_works() -> Result<()> {
    let (readme, folder) = (read("README.md"), TempDir::new()?);
    let [start, test, listen, publish, resume, ..] = code_blocks(&readme, "sh")[..] else {
        panic!("the README has fewer commands than this test knows");
    };
    assert_eq!(test, "scripts/test\n");
    let shell = |script: String| {
        let mut shell = command("sh", folder.path());
        shell.envs(ANY_PORTS).args(["-c", &format!("exec {} \"$@\"", script.trim()), "sh"]);
        shell
    };
    let serve = || Process::spawn(shell(start.replace("cargo run --profile quick --", "segue")));

    let node = serve()?;
    let address = ready_at(&node).await?.to_string();
    let stream = subscribe(shell(listen.replace("127.0.0.1:8080", &address))).await?;
    let cursor = shown(&stream, "id: ").await?.replace("id: ", "");
    output(&mut shell(publish.replace("127.0.0.1:8080", &address)))?;
    let event = shown(&stream, r#""type":"event""#).await?;
    assert!(event.contains("hello"), "{event}");

    assert!(node.end(Signal::INT).await?.status.success());
    shown(&stream, "server_restarting").await?;
    let node = serve()?;
    let address = ready_at(&node).await?.to_string();
    let resumed =
        subscribe(shell(resume.replace("127.0.0.1:8080", &address).replace("CURSOR", &cursor))).await?;
    assert_eq!(shown(&resumed, r#""type":"event""#).await?, event);
    Ok(())
}
