//! The bounds on a run. Those on the compiler and on calls are listed in `vendor/rilua/README.md`.

/// What one run may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A step is one Lua instruction, or about as much other work.
    pub steps: u64,
    /// The most heap that the run may hold at once, and the longest reply.
    pub bytes: usize,
}

/// The stack that a run needs, beyond what [`Host`](crate::Host) and the reply's writer use.
/// Recursion stops short of this, as dropping a syntax tree and calling a leaf still take some.
pub const STACK_LEN: usize = rilua::vm::meter::STACK_LEN + (64 << 10);

/// What a command costs, beyond its arguments and its reply.
pub(crate) const COMMAND_STEPS: usize = 100;
/// What it costs to word an error that is then caught.
pub(crate) const CATCH_STEPS: usize = 50;
/// The most values on a library function's stack, as in Redis. It bounds `unpack`.
pub(crate) const FRAME_VALUES: usize = 8000;
/// How deeply a reply may nest, to a script or from one.
pub(crate) const REPLY_DEPTH: usize = 200;
/// The longest error text, so that it fits the room that a server keeps for any error.
pub(crate) const MESSAGE_LEN: usize = 1000;
/// The longest first line that starts with `#!`.
pub(crate) const SHEBANG_LEN: usize = 1024;
/// The longest name of a function, so that it fits in an error text.
pub(crate) const NAME_LEN: usize = 255;
/// An interpreter's globals and libraries fit in this with room to spare.
pub(crate) const ENVIRONMENT: Limits = Limits { steps: 1 << 20, bytes: 1 << 20 };
