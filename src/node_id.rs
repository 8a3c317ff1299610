//! The name that a node goes by for as long as its process runs.

use std::fmt;

/// Written as eight hexadecimal digits.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(test, derive(Default))]
pub struct NodeId(u32);

impl NodeId {
    pub fn random() -> Self {
        Self(rand::random())
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:08x}", self.0)
    }
}
