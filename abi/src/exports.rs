//! Gives functions their C names and versions, as `symbols.txt` lists them.
//!
//! `.symver` only applies to a symbol of its own object file, and rustc may put a function in any.
//! So each export is a jump, which also suits every signature and leaves no frame to unwind.

#[cfg(all(shared_library, target_arch = "x86_64"))]
macro_rules! jump {
    () => {
        "jmp"
    };
}

#[cfg(all(shared_library, target_arch = "aarch64"))]
macro_rules! jump {
    () => {
        "b"
    };
}

macro_rules! exports {
    (
        $anchor:ident
        stubs { $($stub:ident = $shape:ident($what:literal);)* }
        functions { $($label:ident [$($symbol:literal),*] = $function:path;)* }
        flags { $($flag:ident [$($flag_symbol:literal),*];)* }
    ) => {
        $(extern "C" fn $stub() -> isize {
            crate::unsupported::$shape($what)
        })*

        // Every other build checks the functions, and exports none.
        #[cfg(not(shared_library))]
        const _: () = { $(let _ = $function;)* };

        #[cfg(shared_library)]
        std::arch::global_asm!(
            ".pushsection .text.iwarp_exports, \"ax\", %progbits",
            concat!(".globl ", stringify!($anchor)),
            concat!(stringify!($anchor), ":"),
            $(
                ".balign 8",
                concat!(".globl ", stringify!($label)),
                concat!(".type ", stringify!($label), ", %function"),
                concat!(stringify!($label), ": ", jump!(), " {", stringify!($label), "}"),
                concat!(".size ", stringify!($label), ", . - ", stringify!($label)),
                $(concat!(".symver ", stringify!($label), ", ", $symbol),)*
            )*
            ".popsection",
            ".pushsection .data.iwarp_exports, \"aw\", %progbits",
            $(
                concat!(".globl ", stringify!($flag)),
                concat!(".type ", stringify!($flag), ", %object"),
                concat!(".size ", stringify!($flag), ", 1"),
                concat!(stringify!($flag), ": .byte 0"),
                $(concat!(".symver ", stringify!($flag), ", ", $flag_symbol),)*
            )*
            ".popsection",
            $($label = sym $function,)*
        );
    };
}

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
