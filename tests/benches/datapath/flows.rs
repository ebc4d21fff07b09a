//! What traffic leaves in the datapaths of a lab's nodes.

use deuteron_tests::{Lab, wait_until};

/// One line of `dpctl/dump-flows`.
pub struct DatapathFlow(pub String);

impl DatapathFlow {
    fn packets(&self) -> usize {
        let (_, rest) = self.0.split_once(" packets:").unwrap();
        rest.split(',').next().unwrap().parse().unwrap()
    }

    /// Less the branch for packets that are too big.
    fn actions(&self) -> String {
        let all = self.0.split_once(" actions:").unwrap().1;
        let Some((before, branches)) = all.split_once(",gt(") else { return all.into() };
        format!("{before},{}", branches.split_once(",le(").unwrap().1)
    }

    /// How often it has taken an action such as `recirc`.
    pub fn times(&self, action: &str) -> usize {
        self.packets()
            * format!(",{}", self.actions()).replace("clone(", ",").matches(&format!(",{action}(")).count()
    }

    /// Whether its packets go to the controller, or to `ovs-vswitchd` one by one.
    pub fn leaves_the_datapath(&self) -> bool {
        self.actions().contains("userspace(") || self.actions().contains("slow_path(")
    }

    /// The userspace datapath also has flows that take tunnels' headers off, which BFD keeps in use.
    fn is_of_guests(&self) -> bool {
        self.0.contains("eth_type(0x0800)")
            && !["bfd", "tnl_pop"].iter().any(|word| self.actions().contains(word))
    }
}

/// The flows for guests' IPv4 that `traffic` causes in empty datapaths.
pub fn caused_by(lab: &Lab, traffic: impl FnOnce()) -> Vec<DatapathFlow> {
    let cached = || -> Vec<_> {
        let dump = |node: &str| lab.exec(node, "ovs-appctl dpctl/dump-flows");
        let dumps = String::from_iter(lab.parts.nodes().iter().map(|node| dump(&node.name)));
        dumps.lines().map(|line| DatapathFlow(line.into())).filter(DatapathFlow::is_of_guests).collect()
    };
    wait_until("the earlier flows have expired", || cached().is_empty());
    traffic();
    cached()
}
