//! A trace as lines for a terminal.

use deuteron_diagnostics::trace::{Cause, Lookup, Outcome, Step, StepKind, Trace};

pub(super) const BOLD: &str = "1";
const FAINT: &str = "2";
pub(super) const RED: &str = "1;31";
pub(super) const GREEN: &str = "1;32";
pub(super) const YELLOW: &str = "33";

pub struct Printer {
    pub is_coloured: bool,
}

impl Printer {
    pub fn lines(&self, trace: &Trace) -> Vec<String> {
        let Trace { from, to, traffic, request, reply, .. } = trace;
        let mut lines = vec![self.paint(BOLD, &format!("{} -> {}, {traffic}", from.text, to.text))];
        let width = request.iter().chain(reply).map(|step| host(step).chars().count()).max().unwrap_or(0);
        for (heading, steps) in [("Request", request), ("Reply", reply)] {
            if !steps.is_empty() {
                lines.extend([String::new(), self.paint(BOLD, heading)]);
                lines.extend(self.steps(trace, steps, width));
            }
        }
        lines.push(String::new());
        lines.extend(self.verdict(trace));
        lines
    }

    /// A node is named when the packet comes to it.
    fn steps(&self, trace: &Trace, steps: &[Step], width: usize) -> Vec<String> {
        let (mut lines, mut last_host) = (Vec::new(), "");
        for step in steps {
            lines.extend(step.flows.iter().flat_map(|lookup| self.lookup(lookup)));
            let shown = if host(step) == last_host && step.flows.is_empty() { "" } else { host(step) };
            last_host = host(step);
            let place = if width == 0 { String::new() } else { format!("{shown:width$}  ") };
            let (word, colour) = label(&step.kind);
            // The verdict gives the whole sentence.
            let report = trace.drop.as_ref().filter(|_| step.kind == StepKind::Drop);
            let text = report.map_or_else(|| step.text.clone(), |report| in_words(&report.cause));
            lines.push(format!("  {place}{}  {text}", self.paint(colour, &format!("{word:8}"))));
        }
        lines
    }

    fn lookup(&self, Lookup { node, bridge, flow, explained, .. }: &Lookup) -> Vec<String> {
        let mut describe = explained.lines();
        let heading = format!("      {node} {bridge} {}", describe.next().unwrap_or_default());
        let details = describe.chain(flow.as_deref()).map(|line| format!("        {line}"));
        [heading].into_iter().chain(details).map(|line| self.paint(FAINT, &line)).collect()
    }

    fn verdict(&self, trace: &Trace) -> Vec<String> {
        let mut lines = vec![self.headline(trace.outcome, &trace.summary)];
        if let Some(report) = &trace.drop {
            lines.extend((!report.advice.is_empty()).then(|| report.advice.clone()));
            lines.extend(report.commands.iter().map(|command| format!("  {}", self.paint(BOLD, command))));
        }
        lines.extend(trace.caveats.iter().map(|caveat| format!("{} {caveat}", self.paint(YELLOW, "Note:"))));
        lines
    }

    pub(super) fn headline(&self, outcome: Outcome, summary: &str) -> String {
        let colour = match outcome {
            Outcome::Delivered => GREEN,
            Outcome::Dropped => RED,
            Outcome::Unknown => YELLOW,
        };
        let (heading, rest) = summary.split_at(summary.find(':').map_or(0, |colon| colon + 1));
        format!("{}{rest}", self.paint(colour, heading))
    }

    pub(super) fn paint(&self, colour: &str, text: &str) -> String {
        if self.is_coloured { format!("\x1b[{colour}m{text}\x1b[0m") } else { text.into() }
    }
}

fn in_words(cause: &Cause) -> String {
    cause.to_string().replace("_ip_", " IP ").replace("snat", "SNAT").replace('_', " ")
}

fn host(step: &Step) -> &str {
    step.node.as_ref().map_or("", |node| &node.name)
}

fn label(kind: &StepKind) -> (String, &'static str) {
    match kind {
        StepKind::Drift => ("DRIFT".into(), YELLOW),
        StepKind::Drop => ("DROP".into(), RED),
        StepKind::Deliver => (kind.to_string(), GREEN),
        StepKind::Leave => (kind.to_string(), YELLOW),
        _ => (kind.to_string(), FAINT),
    }
}
