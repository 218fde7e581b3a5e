//! Stands in for the CPU: enters the image, emulates `ENCLU`, and turns faults into exits.

use std::arch::naked_asm;
use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_ulong, c_void};
use std::mem::{offset_of, zeroed};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, ptr};

use libc::{
    REG_CR2, REG_EFL, REG_ERR, REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDX, REG_RIP, REG_TRAPNO,
};
use sgx_isa::{Enclu, Report, Tcs};

use crate::enclave::entry::Run;
use crate::image::PAGE_LEN;
use crate::memory::{self, pointer};

const ENCLU: [u8; 3] = [0x0f, 0x01, 0xd7];
const SIGNALS: [c_int; 5] =
    [libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGTRAP];
/// Room for the kernel's frame, which holds every vector register, and for the handler.
const SIGNAL_STACK_LEN: usize = 128 << 10;
const ARCH_SET_GS: c_int = 0x1001;
const INVALID_OPCODE: i64 = 6;
const GENERAL_PROTECTION: i64 = 13;
const PAGE_FAULT: i64 = 14;
const DIRECTION_FLAG: i64 = 1 << 10;

/// The state of one enclave thread, which lies in the page of its thread control structure.
#[repr(C)]
pub struct Control {
    entry: usize,
    /// The frame pointer of [`enter`] while the thread is inside, and otherwise zero.
    frame: AtomicUsize,
    gs_base: usize,
    enclave: Range<usize>,
    report: Report,
}

const _: () = assert!(size_of::<Control>() <= PAGE_LEN);

thread_local! {
    /// Constant and with no destructor, so that a signal handler may read it.
    static CONTROL: Cell<Option<&'static Control>> = const { Cell::new(None) };
}

/// The handlers that ours replaced, in the order of [`SIGNALS`].
static PREVIOUS: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();

impl Control {
    pub fn new(enclave: Range<usize>, tcs: &Tcs, report: Report) -> Self {
        let absolute = |offset: u64| enclave.start.wrapping_add(offset as usize);
        let (entry, gs_base) = (absolute(tcs.oentry), absolute(tcs.ogsbasgx));
        Self { entry, frame: AtomicUsize::new(0), gs_base, enclave, report }
    }
}

/// Gives this thread the image's GS base, which Linux programs do not use, and a stack for traps.
pub fn bind_thread(control: &'static Control) -> io::Result<()> {
    PREVIOUS.get_or_init(|| SIGNALS.map(install));
    let ss_sp = pointer(memory::anonymous(SIGNAL_STACK_LEN)?);
    let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: SIGNAL_STACK_LEN };
    // SAFETY: the stack is mapped for ever, and no host code addresses anything through GS.
    let failed = unsafe {
        libc::sigaltstack(&raw const stack, ptr::null_mut()) != 0
            || libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, control.gs_base) != 0
    };
    if failed {
        return Err(io::Error::last_os_error());
    }
    CONTROL.set(Some(control));
    Ok(())
}

/// `EENTER`, with the signature and the stack frame of the kernel's vDSO function.
///
/// # Safety
///
/// `run.tcs` must be the [`Control`] that this thread is bound to.
#[unsafe(naked)]
pub unsafe extern "C" fn enter(
    rdi: c_ulong,
    rsi: c_ulong,
    rdx: c_ulong,
    function: c_uint,
    r8: c_ulong,
    r9: c_ulong,
    run: *mut Run,
) -> c_int {
    naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        "push rbx",
        "mov rax, [rbp + 16]",
        "mov dword ptr [rax + {function}], {eexit}",
        "mov rbx, [rax + {tcs}]",
        "mov [rbx + {frame}], rbp",
        "lea rcx, [rip + {leave}]",
        "xor eax, eax",
        "jmp [rbx + {entry}]",
        function = const offset_of!(Run, function),
        eexit = const Enclu::EExit as u32,
        tcs = const offset_of!(Run, tcs),
        frame = const offset_of!(Control, frame),
        entry = const offset_of!(Control, entry),
        leave = sym leave,
    )
}

/// The second half of [`enter`], which needs only its frame pointer.
#[unsafe(naked)]
unsafe extern "C" fn leave() {
    naked_asm!("mov rbx, [rbp - 8]", "xor eax, eax", "leave", "ret")
}

fn install(signal: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and `on_trap` has the signature that `SA_SIGINFO` needs.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, _) = (zeroed(), zeroed());
        action.sa_sigaction = on_trap as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(signal, &raw const action, &raw mut previous);
        previous
    }
}

extern "C" fn on_trap(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both pointers, valid and ours alone until we return.
    let (code, context) = unsafe { ((*info).si_code, &mut *context.cast::<libc::ucontext_t>()) };
    let from_cpu = code > 0;
    match CONTROL.get() {
        Some(control) if from_cpu && control.frame.load(Ordering::Relaxed) != 0 => {
            let mut cpu = Cpu(&mut context.uc_mcontext.gregs);
            if !cpu.emulate(control) {
                cpu.fault(control);
            }
        }
        _ => pass_on(signal, from_cpu),
    }
}

/// The trap is the host's own. With the old handler back, the instruction runs again and meets it.
fn pass_on(signal: c_int, from_cpu: bool) {
    let position = SIGNALS.iter().position(|&other| other == signal);
    // SAFETY: these calls are safe in a signal handler, and the old action was valid.
    unsafe {
        match PREVIOUS.get().zip(position) {
            Some((previous, index)) if from_cpu && signal != libc::SIGTRAP => {
                libc::sigaction(signal, &raw const previous[index], ptr::null_mut());
            }
            // Nothing will run again, so the signal must be raised again.
            _ => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}

/// The registers of a thread that trapped inside the image.
struct Cpu<'a>(&'a mut [libc::greg_t; 23]);

impl Cpu<'_> {
    /// Carries out the instruction, if it is an `ENCLU` leaf that the image needs.
    fn emulate(&mut self, control: &Control) -> bool {
        let inside = |start: usize, len: usize| {
            control.enclave.contains(&start) && len <= control.enclave.end - start
        };
        let rip = self.address(REG_RIP);
        // Outside an enclave, `ENCLU` is invalid if SGX is off, and a protection fault if it is on.
        if !matches!(self.0[REG_TRAPNO as usize], INVALID_OPCODE | GENERAL_PROTECTION)
            || !inside(rip, ENCLU.len())
        {
            return false;
        }
        // SAFETY: the CPU fetched this instruction, and each byte is read only if it needs that one.
        let byte = |index: usize| unsafe { pointer(rip + index).cast::<u8>().read() };
        if !ENCLU.iter().enumerate().all(|(index, &expected)| byte(index) == expected) {
            return false;
        }

        const EEXIT: u32 = Enclu::EExit as u32;
        const EREPORT: u32 = Enclu::EReport as u32;
        let (data, output) = (self.address(REG_RCX), self.address(REG_RDX));
        match self.0[REG_RAX as usize] as u32 {
            EEXIT => {
                control.frame.store(0, Ordering::Relaxed);
                self.set(REG_RIP, self.address(REG_RBX));
            }
            EREPORT
                if data.is_multiple_of(128)
                    && output.is_multiple_of(512)
                    && inside(data, 64)
                    && inside(output, size_of::<Report>()) =>
            {
                // SAFETY: both are aligned and in the image, which named them for this purpose.
                unsafe {
                    let reportdata = pointer(data).cast::<[u8; 64]>().read();
                    let report = Report { reportdata, ..control.report.clone() };
                    let bytes: &[u8] = report.as_ref();
                    pointer(output).cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
                }
                self.set(REG_RIP, rip + ENCLU.len());
            }
            _ => return false,
        }
        true
    }

    /// Makes [`enter`] return with the exception, as the kernel does for its vDSO function.
    fn fault(&mut self, control: &Control) {
        let frame = control.frame.swap(0, Ordering::Relaxed);
        // SAFETY: `enter` has not returned, so its seventh argument still lies above its frame.
        let run = unsafe { &mut *pointer(frame + 16).cast::<*mut Run>().read() };
        let vector = self.0[REG_TRAPNO as usize];
        run.function = Enclu::EResume as u32;
        run.exception_vector = vector as u16;
        run.exception_error_code = self.0[REG_ERR as usize] as u16;
        run.exception_addr =
            self.address(if vector == PAGE_FAULT { REG_CR2 } else { REG_RIP }) as u64;
        self.0[REG_EFL as usize] &= !DIRECTION_FLAG;
        self.set(REG_RBP, frame);
        self.set(REG_RIP, leave as *const () as usize);
    }

    fn address(&self, register: c_int) -> usize {
        self.0[register as usize] as usize
    }

    fn set(&mut self, register: c_int, address: usize) {
        self.0[register as usize] = address as libc::greg_t;
    }
}
