//! Enters an enclave through a function with the signature of the kernel's
//! `__vdso_sgx_enter_enclave` (`arch/x86/include/uapi/asm/sgx.h`).

use std::arch::asm;
use std::ffi::{c_int, c_uint, c_ulong};

use sgx_isa::Enclu;

/// `vdso_sgx_enter_enclave_t`. It passes five registers through to the enclave, and back.
pub type Enter = unsafe extern "C" fn(
    rdi: c_ulong,
    rsi: c_ulong,
    rdx: c_ulong,
    function: c_uint,
    r8: c_ulong,
    r9: c_ulong,
    run: *mut Run,
) -> c_int;

/// `struct sgx_enclave_run`.
#[repr(C)]
pub struct Run {
    pub tcs: u64,
    /// The last `ENCLU` leaf: `EEXIT`, unless there was an exception.
    pub function: u32,
    pub exception_vector: u16,
    pub exception_error_code: u16,
    pub exception_addr: u64,
    user_handler: u64,
    user_data: u64,
    /// The kernel refuses the call unless these are zero.
    reserved: [u8; 216],
}

const _: () = assert!(size_of::<Run>() == 256);

/// RDI, RSI, RDX, R8 and R9: a usercall's number and its four arguments.
pub type Registers = [u64; 5];

/// The enclave did not leave by `EEXIT`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the kernel refused to enter the enclave (error {0})")]
    Refused(c_int),
    #[error("the enclave faulted: {} (vector {vector}, address {address:#x})", name(*.vector))]
    Exception { vector: u16, address: u64 },
}

/// Runs an enclave thread until it exits.
///
/// # Safety
///
/// `tcs` must belong to a loaded enclave that follows Fortanix's ABI, and suit `function`. This
/// thread must be the only one that uses it.
pub unsafe fn enter(function: Enter, tcs: usize, registers: Registers) -> Result<Registers, Fault> {
    let mut run = Run {
        tcs: tcs as u64,
        function: 0,
        exception_vector: 0,
        exception_error_code: 0,
        exception_addr: 0,
        user_handler: 0,
        user_data: 0,
        reserved: [0; 216],
    };
    let [mut rdi, mut rsi, mut rdx, mut r8, mut r9] = registers;
    let result: u64;
    // SAFETY: this is a C call with its seventh argument on an aligned stack. It is in assembly
    // because results come back in the argument registers, and because after an exception only
    // RBX, RBP and RSP are restored.
    unsafe {
        asm!(
            "push r12",
            "push r12",
            "call rax",
            "add rsp, 16",
            inout("rax") function as usize => result,
            inout("rdi") rdi,
            inout("rsi") rsi,
            inout("rdx") rdx,
            inout("rcx") Enclu::EEnter as u64 => _,
            inout("r8") r8,
            inout("r9") r9,
            // An image built for debugging would write its panic message here.
            inout("r10") 0u64 => _,
            inout("r12") &raw mut run => _,
            out("r13") _,
            out("r14") _,
            out("r15") _,
            clobber_abi("C"),
        );
    }
    match result as c_int {
        0 if run.function == Enclu::EExit as u32 => Ok([rdi, rsi, rdx, r8, r9]),
        0 => Err(Fault::Exception { vector: run.exception_vector, address: run.exception_addr }),
        error => Err(Fault::Refused(-error)),
    }
}

fn name(vector: u16) -> &'static str {
    match vector {
        0 => "division error",
        3 => "breakpoint",
        6 => "invalid instruction",
        13 => "general protection fault",
        14 => "page fault",
        _ => "exception",
    }
}
