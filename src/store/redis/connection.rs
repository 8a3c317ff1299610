//! One connection to Redis, and the test of whether it still works.

use std::{io, time::Duration};

use redis::{Cmd, FromRedisValue, RedisConnectionInfo, RedisResult};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

use super::multiplexer::{Commands, Push};

/// Together 3.75 s: longer than a fork or a slow command stalls Redis, and short enough to notice a dead peer in 5 s.
const SILENT_TICKS: u32 = 15;
const TICK: Duration = Duration::from_millis(250);

/// Neither reconnects nor retries, since a repeated write could store twice. Dropping it closes the socket.
pub struct Connection {
    commands: Commands,
    _task: AbortOnDropHandle<()>,
}

impl Connection {
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        login: &RedisConnectionInfo,
        on_push: impl Fn(Push<'_>) + Send + Sync + 'static,
    ) -> RedisResult<Self> {
        let (commands, running) = Commands::new(stream, login.db(), on_push);
        let task = AbortOnDropHandle::new(tokio::spawn(running));
        let mut hello = redis::cmd("HELLO");
        hello.arg(3);
        if let Some(password) = login.password() {
            hello.arg("AUTH").arg(login.username().unwrap_or("default")).arg(password);
        }
        commands.send(hello.get_packed_command()).await?;
        if login.db() != 0 {
            commands.send(redis::cmd("SELECT").arg(login.db()).get_packed_command()).await?;
        }
        Ok(Self { commands, _task: task })
    }

    pub fn commands(&self) -> Commands {
        self.commands.clone()
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        self.unless_silent(command.query_async(&mut self.commands())).await
    }

    /// Fails the call if Redis sends nothing at all for a while. A call that waits behind many others is not
    /// failed. Time is counted in short sleeps, so a stall of this process counts as only one of them.
    pub async fn unless_silent<T>(&self, call: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
        let silence = async {
            let mut silent_ticks = 0;
            while silent_ticks < SILENT_TICKS {
                let before = self.commands.bytes_read();
                sleep(TICK).await;
                silent_ticks = if self.commands.bytes_read() == before { silent_ticks + 1 } else { 0 };
            }
        };
        tokio::select! {
            biased;
            answer = call => answer,
            () = silence => Err(io::Error::from(io::ErrorKind::TimedOut).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_behind_a_backlog_fails_only_once_the_answers_stop() {
        let (near, far) = duplex(1024);
        tokio::spawn(async move {
            let (mut lines, mut answered) = (BufReader::new(far).lines(), 0);
            while let Some(line) = lines.next_line().await.unwrap() {
                if line.starts_with('*') && answered <= 10 {
                    sleep(Duration::from_secs(2)).await;
                    lines.get_mut().write_all(b"+OK\r\n").await.unwrap();
                    answered += 1;
                }
            }
        });
        let connection = Connection::over(near, &RedisConnectionInfo::default(), |_| {}).await.unwrap();
        let ping = redis::cmd("PING");
        let answers = futures::future::join_all((0..11).map(|_| connection.query::<()>(&ping))).await;
        assert_eq!(answers.iter().filter(|answer| answer.is_ok()).count(), 10);
    }
}
