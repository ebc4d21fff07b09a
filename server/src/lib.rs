//! The Neutron API, its plugins and its store.
