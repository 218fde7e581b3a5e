//! The C functions that the compiler calls, in place of the standard library's.
//!
//! The standard library's use `rep movs`, which is slow to start on short copies and slow
//! throughout on backward ones. These use vector registers. They only ever see the enclave's own
//! memory: untrusted memory is copied as atomic words.

use core::arch::x86_64::{__m128i, __m256i};
use core::ffi::c_int;
use core::mem::{MaybeUninit, transmute};

/// The bytes that one iteration of a loop moves.
const STRIDE: usize = 128;
type Stride = [MaybeUninit<__m256i>; STRIDE / 32];

/// # Safety
///
/// As in C.
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    // SAFETY: the caller gives two ranges of `len` bytes.
    unsafe { move_bytes(to, from, len) };
    to
}

/// # Safety
///
/// As in C.
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    // SAFETY: the caller gives two ranges of `len` bytes.
    unsafe { move_bytes(to, from, len) };
    to
}

/// # Safety
///
/// As in C.
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn memset(to: *mut u8, byte: c_int, len: usize) -> *mut u8 {
    let byte = byte as u8;
    // SAFETY: the caller gives `len` bytes. Each arm writes values of a size that is at most `len`,
    // at offsets no greater than `len` less that size. Any bytes are a valid vector.
    unsafe {
        match len {
            0 => {}
            1 => to.write(byte),
            2..4 => put_ends(to, len, [u16::from_ne_bytes([byte; _]); 2]),
            4..8 => put_ends(to, len, [u32::from_ne_bytes([byte; _]); 2]),
            8..16 => put_ends(to, len, [u64::from_ne_bytes([byte; _]); 2]),
            16..32 => put_ends(to, len, [transmute::<[u8; 16], __m128i>([byte; _]); 2]),
            32.. => {
                let (vector, mut at) = (transmute::<[u8; 32], __m256i>([byte; _]), 0);
                while at < len - 32 {
                    put(to.add(at), vector);
                    at += 32;
                }
                put(to.add(len - 32), vector);
            }
        }
    }
    to
}

/// Moves `len` bytes between ranges that may overlap.
#[inline]
unsafe fn move_bytes(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: each arm but the last copies the first and the last `T` of the range, and `len` is
    // from one to two `T`s, so both are in bounds and together cover it. It reads both before it
    // writes. The last arm has more than one stride, and no offset in it passes `len - STRIDE`. Its
    // loop runs away from the overlap, so it reads each byte before overwriting it, and the first
    // and last strides are read before the loop.
    unsafe {
        match len {
            0..16 if len >= 8 => put_ends(to, len, get_ends::<u64>(from, len)),
            0..16 if len >= 4 => put_ends(to, len, get_ends::<u32>(from, len)),
            0..16 if len >= 2 => put_ends(to, len, get_ends::<u16>(from, len)),
            0..16 if len == 1 => put(to, get::<u8>(from)),
            0..16 => {}
            16..=32 => put_ends(to, len, get_ends::<__m128i>(from, len)),
            33..=64 => put_ends(to, len, get_ends::<__m256i>(from, len)),
            65..=STRIDE => {
                let ends = [get_ends::<__m256i>(from, 64), get_ends(from.add(len - 64), 64)];
                put_ends(to, 64, ends[0]);
                put_ends(to.add(len - 64), 64, ends[1]);
            }
            _ => {
                let last = len - STRIDE;
                let ends = [get_stride(from), get_stride(from.add(last))];
                if to.addr().wrapping_sub(from.addr()) >= len {
                    let mut at = STRIDE;
                    while at < last {
                        put_stride(to.add(at), get_stride(from.add(at)));
                        at += STRIDE;
                    }
                } else {
                    let mut at = last;
                    while at > STRIDE {
                        at -= STRIDE;
                        put_stride(to.add(at), get_stride(from.add(at)));
                    }
                }
                put_stride(to, ends[0]);
                put_stride(to.add(last), ends[1]);
            }
        }
    }
}

#[inline]
unsafe fn get<T>(from: *const u8) -> MaybeUninit<T> {
    // SAFETY: the caller has this many bytes there. They need be neither aligned nor initialised.
    unsafe { from.cast::<MaybeUninit<T>>().read_unaligned() }
}

#[inline]
unsafe fn put<T>(to: *mut u8, value: T) {
    // SAFETY: the caller has this many bytes there.
    unsafe { to.cast::<T>().write_unaligned(value) }
}

#[inline]
unsafe fn get_ends<T>(from: *const u8, len: usize) -> [MaybeUninit<T>; 2] {
    // SAFETY: the caller has `len` bytes there, which is no less than one `T`.
    unsafe { [get(from), get(from.add(len - size_of::<T>()))] }
}

#[inline]
unsafe fn put_ends<T>(to: *mut u8, len: usize, [first, last]: [T; 2]) {
    // SAFETY: the caller has `len` bytes there, which is no less than one `T`.
    unsafe {
        put(to, first);
        put(to.add(len - size_of::<T>()), last);
    }
}

#[inline]
unsafe fn get_stride(from: *const u8) -> Stride {
    // SAFETY: the caller has a stride there.
    unsafe { [get(from), get(from.add(32)), get(from.add(64)), get(from.add(96))] }
}

#[inline]
unsafe fn put_stride(to: *mut u8, [a, b, c, d]: Stride) {
    // SAFETY: the caller has a stride there.
    unsafe {
        put_ends(to, 64, [a, b]);
        put_ends(to.add(64), 64, [c, d]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONGEST: usize = 4 * STRIDE + 40;

    fn pattern(len: usize) -> Vec<u8> {
        (0..len).map(|at| (at % 251) as u8).collect()
    }

    #[test]
    fn every_length_moves_by_every_distance_and_touches_nothing_else() {
        let before = pattern(3 * LONGEST);
        for len in 0..=LONGEST {
            for to in 0..=2 * LONGEST {
                let (mut moved, mut expected) = (before.clone(), before.clone());
                expected.copy_within(LONGEST..LONGEST + len, to);
                let start = moved.as_mut_ptr();
                // SAFETY: both ranges lie in `moved`.
                unsafe {
                    assert_eq!(memmove(start.add(to), start.add(LONGEST), len), start.add(to))
                };
                assert!(moved == expected, "{len} bytes to {to}");
            }
        }
    }

    /// Each range is a whole allocation, so that a sanitizer sees any access beyond it.
    #[test]
    fn every_length_is_copied_and_filled() {
        for len in 0..=LONGEST {
            let (source, mut copy) = (pattern(len), vec![0xff; len]);
            // SAFETY: each vector has `len` bytes.
            unsafe { memcpy(copy.as_mut_ptr(), source.as_ptr(), len) };
            assert_eq!(copy, source);
            // SAFETY: the same.
            unsafe { memset(copy.as_mut_ptr(), 0x1ab, len) };
            assert_eq!(copy, vec![0xab; len]);
        }
    }
}
