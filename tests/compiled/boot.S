/* A boot sector that enters 64-bit mode, turns on AVX-512 and AMX, and jumps to bare_run.c. */
    .code16
    cli
    xor %ax, %ax
    mov %ax, %ds
    /* Page tables at 0x1000, 0x2000 and 0x3000 map the first GiB onto itself. */
    movl $0x2003, 0x1000
    movl $0x3003, 0x2000
    mov $0x3000, %di
    mov $0x83, %eax
1:  mov %eax, (%di)
    add $0x200000, %eax
    add $8, %di
    cmp $0x4000, %di
    jne 1b
    mov $0x1000, %eax
    mov %eax, %cr3
    mov $0x40620, %eax /* PAE, OSFXSR, OSXMMEXCPT, OSXSAVE */
    mov %eax, %cr4
    mov $0xC0000080, %ecx /* EFER */
    rdmsr
    or $0x100, %eax
    wrmsr
    lgdt descriptors
    mov $0x80000013, %eax
    mov %eax, %cr0
    ljmp $8, $2f
    .code64
2:  mov $0x1F0000, %esp
    xor %ecx, %ecx
    xor %edx, %edx
    mov $0x600E7, %eax
    xsetbv
    mov $0x100000, %eax
    call *%rax
    ud2 /* with no handlers, this or any other fault ends the emulator */
descriptors:
    .word 15
    .long descriptors
    .word 0
    .quad 0x00209A0000000000
    .org 510
    .word 0xAA55
