//! OpenFlow 1.3 with the Open vSwitch extensions: wire codec and flow text.
