//! The cloud's typed records, and the graph of what each node needs.
