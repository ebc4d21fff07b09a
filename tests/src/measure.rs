//! What benchmarks share: samples, the cost of processes, and figures beside their targets.

use std::fmt;
use std::fs;
use std::iter::Sum;
use std::process::ExitCode;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;

/// Measurements of one thing, in order of size.
#[derive(Clone, Debug)]
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values = Vec::from_iter(values);
        assert!(!values.is_empty(), "nothing was measured");
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

/// In milliseconds.
impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        times.into_iter().map(|time| time.as_secs_f64() * 1e3).collect()
    }
}

impl Samples {
    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100).saturating_sub(1)]
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    pub fn min(&self) -> f64 {
        self.percentile(0)
    }

    pub fn max(&self) -> f64 {
        self.percentile(100)
    }
}

/// The median, and the range if there is one.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median(), self.min(), self.max()].map(figure);
        if least == most { f.write_str(&median) } else { write!(f, "{median} ({least} to {most})") }
    }
}

/// With three significant digits, or as a whole number.
pub fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).max(0.0) };
    format!("{value:.*}", decimals as usize)
}

/// What a process has used so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu: Duration,
    /// Its proportional set size: a shared page counts in part.
    pub mebibytes: f64,
}

impl Usage {
    pub fn of(pid: u32) -> Self {
        Self { cpu: cpu_time(pid), mebibytes: mebibytes(pid, "smaps_rollup", "Pss:") }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            cpu: sum.cpu + part.cpu,
            mebibytes: sum.mebibytes + part.mebibytes,
        })
    }
}

/// Of all of a process's threads, in user and kernel mode.
pub fn cpu_time(pid: u32) -> Duration {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32));
    clock.and_then(ClockId::now).expect("the process has ended").into()
}

/// The most memory that a process has had resident.
pub fn peak_mebibytes(pid: u32) -> f64 {
    mebibytes(pid, "status", "VmHWM:")
}

fn mebibytes(pid: u32, file: &str, label: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).expect("the process has ended");
    let kibibytes = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
    kibibytes.unwrap().parse::<f64>().unwrap() / 1024.0
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// Collects figures, to print them together at the end.
#[derive(Default)]
pub struct Scoreboard {
    rows: Vec<[String; 3]>,
    has_missed: bool,
}

impl Scoreboard {
    /// A figure that has no target.
    pub fn note(&mut self, what: &str, figure: impl fmt::Display) {
        self.add(what, figure.to_string(), String::new());
    }

    /// Holds the median of `samples` to `target`.
    pub fn check(&mut self, what: &str, samples: impl IntoIterator<Item = f64>, target: Target) {
        let samples = Samples::from_iter(samples);
        let (is_met, target) = match target {
            Target::AtLeast(least) => (samples.median() >= least, format!("at least {least}")),
            Target::AtMost(most) => (samples.median() <= most, format!("at most {most}")),
        };
        self.has_missed |= !is_met;
        self.add(what, samples.to_string(), format!("{target}: {}", if is_met { "met" } else { "MISSED" }));
    }

    fn add(&mut self, what: &str, figure: String, verdict: String) {
        println!("  {what}: {figure}");
        self.rows.push([what.to_owned(), figure, verdict]);
    }

    /// Fails if a target was missed.
    pub fn print(self, title: &str) -> ExitCode {
        let [first, second] =
            [0, 1].map(|column| self.rows.iter().map(|row| row[column].len()).max().unwrap_or_default());
        println!("\n{title}");
        for [what, figure, verdict] in &self.rows {
            println!("{}", format!("  {what:first$}  {figure:second$}  {verdict}").trim_end());
        }
        if self.has_missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

/// Prints each of some measurements and the worst, and says whether that is under the target.
pub fn report_worst(
    rounds: usize,
    what: &str,
    target_seconds: u64,
    mut measure: impl FnMut() -> Duration,
) -> bool {
    println!("{what}:");
    let times = (0..rounds).map(|_| measure()).inspect(|time| println!("  {time:.2?}"));
    let (worst, target) = (times.max().unwrap_or_default(), Duration::from_secs(target_seconds));
    println!(
        "  Longest {worst:.2?}; target under {target:?}: {}",
        if worst < target { "met" } else { "MISSED" }
    );
    worst < target
}
