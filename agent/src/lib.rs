//! Keeps one node's bridges and ports as wanted, and reports what it sees.
