use std::process::Command;

use segue_rig::segue_binary;

use crate::support::{Outcome, TESTER, Tester};

async fn bench(flags: &str) -> Outcome {
    let mut command = Command::new(TESTER);
    command.args(["bench", "--binary"]).arg(std::path::absolute(segue_binary().unwrap()).unwrap());
    command.args("--json run.json --runs 1 --seconds 0.2 --scale 0.02 --unpinned".split(' '));
    command.args(flags.split(' '));
    Tester::spawn(command).finish().await
}

#[tokio::test]
async fn the_bench_counts_every_delivery() {
    let outcome = bench("--targets segue --rows fanout-8,replay-1k --patience 50s").await;
    assert_eq!(outcome.code, Some(0), "{}", outcome.output);
    // Twenty subscribers, and at least one event from each of eight publishers.
    let fanned_out = outcome.count("runs/0/delivered");
    assert!(fanned_out >= 160 && fanned_out.is_multiple_of(20), "{}", outcome.output);
    assert_eq!(outcome.count("runs/0/owed"), fanned_out);
    assert_eq!(outcome.count("runs/1/delivered"), 2000);
    outcome.assert_says("| deliveries lost | 0 of 2000 |");
}

#[tokio::test]
async fn the_bench_counts_deliveries_over_tls_and_with_compression() {
    let outcome = bench("--targets segue --rows features --patience 50s").await;
    assert_eq!(outcome.code, Some(0), "{}", outcome.output);
    // Two events for each of 200 subscribers.
    assert_eq!([outcome.count("runs/0/delivered"), outcome.count("runs/1/delivered")], [400; 2]);
    let bytes = outcome.json["runs"][1]["figures"]["bytes per compressed event"].as_f64().unwrap();
    assert!((200.0..600.0).contains(&bytes), "{}", outcome.output);
}

#[tokio::test]
async fn the_bench_times_accepts_and_paced_channels_and_keeps_the_log() {
    let outcome = bench("--targets embedded --rows channels-paced,accept --patience 50s").await;
    assert_eq!(outcome.code, Some(0), "{}", outcome.output);
    // One event for each of 200 channels, and in the paced row 4,000 a second for 0.04 and 0.2 s.
    assert_eq!([outcome.count("runs/0/delivered"), outcome.count("runs/1/delivered")], [1160, 200]);
    let [paced, accept] = [0, 1].map(|run| &outcome.json["runs"][run]);
    assert!(paced["figures"]["p99 ms"].as_f64().unwrap() > 0.0);
    assert!(accept["figures"]["server µs per client"].as_f64().unwrap() > 0.0);
    assert!(!accept["log"].as_array().unwrap().is_empty());
}

#[tokio::test]
async fn a_baseline_takes_the_place_of_the_peers() {
    let baseline = std::path::absolute(segue_binary().unwrap()).unwrap();
    let outcome = bench(&format!("--rows fanout-8 --patience 50s --baseline {}", baseline.display())).await;
    assert_eq!(outcome.code, Some(0), "{}", outcome.output);
    let targets: Vec<_> = outcome.json["runs"].as_array().unwrap().iter().map(|run| &run["target"]).collect();
    assert_eq!(targets, ["baseline", "segue"]);
    outcome.assert_says("Beside the baseline");
    outcome.assert_says("| `fanout-8` | deliveries a second |");
}

#[tokio::test]
async fn a_bench_run_that_loses_deliveries_fails_and_gives_no_figure() {
    let outcome = bench("--targets segue --rows replay-1k --patience 1s -- --retain-events 500").await;
    assert_eq!(outcome.code, Some(1), "{}", outcome.output);
    let lost = outcome.count("runs/0/lost");
    // Trimming may lag by 100 events on each of the two channels.
    assert!(lost >= 800, "{}", outcome.output);
    assert_eq!(outcome.count("runs/0/delivered") + lost, 2000);
    outcome.assert_says("A run of segue **failed**");
    outcome.assert_says("| ms until all have caught up |  |");
}
