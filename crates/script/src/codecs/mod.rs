//! The libraries that Redis adds to Lua, for packing and unpacking data.

pub(crate) mod bit;
pub(crate) mod json;
pub(crate) mod msgpack;
pub(crate) mod structs;
