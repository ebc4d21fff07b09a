//! Computes flows from the topology and keeps every switch equal to them.
