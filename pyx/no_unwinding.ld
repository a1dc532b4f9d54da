/* Added to the linker's own script. Only debuggers and profilers read these tables. */
SECTIONS { /DISCARD/ : { *(.eh_frame) } } INSERT AFTER .text;
