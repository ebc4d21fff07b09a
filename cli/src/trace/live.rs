//! A live trace as lines for a terminal.

use deuteron_diagnostics::trace::marked::{LiveStep, LiveTrace};

use super::text::{BOLD, GREEN, Printer, RED, YELLOW};

impl Printer {
    pub fn live_lines(&self, LiveTrace { computed, live }: &LiveTrace) -> Vec<String> {
        let mut computed = computed.clone();
        // Its headline must not stand as the answer where the real packet has another.
        if let Some((_, claim)) =
            computed.summary.split_once(':').filter(|_| computed.outcome != live.outcome)
        {
            computed.summary = format!("By the flows alone:{claim}");
        }
        let mut lines = self.lines(&computed);
        let width = live.request.iter().chain(&live.reply).map(|step| host(step).chars().count()).max();
        for (heading, steps) in [("Real request", &live.request), ("Made-up reply", &live.reply)] {
            if !steps.is_empty() {
                lines.extend([String::new(), self.paint(BOLD, heading)]);
                lines.extend(steps.iter().map(|step| self.live_step(step, width.unwrap_or(0))));
            }
        }
        lines.extend([String::new(), self.headline(live.outcome, &live.summary)]);
        lines.extend(live.released.then(|| "The request was then sent on to its receiver.".into()));
        lines
    }

    fn live_step(&self, step: &LiveStep, width: usize) -> String {
        let (word, colour) = match (step.computed, step.seen) {
            (true, true) => ("seen", GREEN),
            (true, false) => ("NOT SEEN", RED),
            (false, _) => ("INSTEAD", YELLOW),
        };
        let place = if width == 0 { String::new() } else { format!("{:width$}  ", host(step)) };
        format!("  {place}{}  {}", self.paint(colour, &format!("{word:8}")), step.text)
    }
}

fn host(step: &LiveStep) -> &str {
    step.node.as_ref().map_or("", |node| &node.name)
}
