//! `deuteron capture`

use std::fs::OpenOptions;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use deuteron_diagnostics::capture::{DEFAULT_SECONDS, MAX_SECONDS, Request};
use deuteron_protocol::capture::{Batch, End, Frame};

use crate::client::Client;

const PCAP_MAGIC: u32 = 0xa1b2_c3d4;
const LINKTYPE_ETHERNET: u32 = 1;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A port's name or id
    port: String,
    /// Which frames to keep, in tcpdump's words, such as: tcp port 80 and not host 10.0.0.5
    filter: Vec<String>,
    /// End after this many frames
    #[arg(short, long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// End after this long
    #[arg(long, default_value_t = DEFAULT_SECONDS, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_SECONDS)))]
    seconds: u32,
    /// Keep only this much of each frame
    #[arg(short, long, value_name = "BYTES", default_value_t = u16::MAX)]
    snaplen: u16,
    /// Write to this file [default: the standard output]
    #[arg(short, long, value_name = "FILE")]
    write: Option<PathBuf>,
    #[command(flatten)]
    client: Client,
}

pub fn run(Args { port, filter, count, seconds, snaplen, write, client }: Args) -> Result<ExitCode> {
    let file = write.filter(|path| path.as_os_str() != "-");
    ensure!(
        file.is_some() || client.json || !io::stdout().is_terminal(),
        "pcap is not text; add `-w FILE`, or `| tcpdump -nr -`"
    );
    let (filter, seconds) = (Some(filter.join(" ")), Some(seconds));
    let response =
        client.stream(&["capture"], &Request { port, filter, count, seconds, snaplen: Some(snaplen) })?;
    // Only now, so that a refusal leaves an earlier file as it was.
    let mut out: BufWriter<Box<dyn Write>> = BufWriter::new(match &file {
        Some(path) => {
            let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
            Box::new(file.with_context(|| format!("cannot write {}", path.display()))?)
        }
        None => Box::new(io::stdout().lock()),
    });
    if !client.json {
        let version = u32::from_le_bytes([2, 0, 4, 0]);
        write_words(&mut out, [PCAP_MAGIC, version, 0, 0, snaplen.into(), LINKTYPE_ETHERNET])?;
        out.flush()?;
    }
    let limit = count.map(|count| format!(" or {count} frames")).unwrap_or_default();
    writeln!(io::stderr(), "capturing for {} s{limit}; end sooner with Ctrl-C", seconds.unwrap_or_default())?;

    let (mut frames, mut missed, mut end) = (0, 0u64, None);
    let shows_progress = file.is_some() && io::stderr().is_terminal();
    for line in BufReader::new(response).lines().map_while(Result::ok) {
        let Ok(batch) = serde_json::from_str::<Batch>(&line) else { break };
        if client.json {
            writeln!(out, "{line}")?;
        } else {
            batch.frames.iter().try_for_each(|frame| write_frame(&mut out, frame))?;
        }
        // Whoever stops the command keeps a whole file.
        out.flush()?;
        // Ctrl-C would leave no time to say so at the end.
        if missed == 0 && batch.missed > 0 {
            writeln!(io::stderr(), "frames are being missed; narrow the filter, or lower --snaplen")?;
        }
        (frames, missed, end) = (frames + batch.frames.len(), missed.saturating_add(batch.missed), batch.end);
        if shows_progress {
            write!(io::stderr(), "{frames} frames, {missed} missed\r")?;
        }
    }
    writeln!(io::stderr(), "{frames} frames captured, {missed} missed")?;
    match end {
        Some(End::Finished) => Ok(ExitCode::SUCCESS),
        Some(End::Unplugged) => bail!("the capture ended early, because the port has left its interface"),
        Some(End::Failed(why)) => bail!("the capture ended early: {why}"),
        None => bail!("the capture ended early, because the connection to the server was lost"),
    }
}

fn write_frame(out: &mut impl Write, Frame { microseconds, length, bytes }: &Frame) -> io::Result<()> {
    let (seconds, fraction) = (microseconds / 1_000_000, microseconds % 1_000_000);
    write_words(out, [seconds as u32, fraction as u32, bytes.len() as u32, *length])?;
    out.write_all(bytes)
}

fn write_words<const N: usize>(out: &mut impl Write, words: [u32; N]) -> io::Result<()> {
    out.write_all(words.map(u32::to_le_bytes).as_flattened())
}
