/* The Multiboot header has to be within the file's first 8 KiB. */
SECTIONS {
    . = 1M;
    .text : { *(.text.header) *(.text*) *(.rodata*) }
    /DISCARD/ : { *(.note*) *(.eh_frame) }
}
