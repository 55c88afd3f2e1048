/* A Multiboot kernel that checks and rewrites its memory without pause.
 *
 * On the debug console it prints a dot for each sweep, and a '!' for each wrong word. */
#include <stdint.h>

enum { START = 8 << 20, PAGES = 4096, PAGE_WORDS = 1024, STRIDE = 64, CONSOLE = 0xe9 };
#define MULTIBOOT 0x1badb002u

__attribute__((used, section(".text.header"))) static const uint32_t header[] = {
    MULTIBOOT, 0, -MULTIBOOT};

static void print(char c)
{
    __asm__ volatile("outb %0, %1" : : "a"(c), "N"(CONSOLE));
}

static uint32_t value(uint32_t word, uint32_t sweep)
{
    return (word + 1) * 0x9e3779b1u ^ sweep;
}

__attribute__((used)) static void sweep_for_ever(void)
{
    volatile uint32_t *memory = (uint32_t *)START;
    for (uint32_t sweep = 0;; sweep++) {
        for (uint32_t word = 0; word < PAGES * PAGE_WORDS; word += STRIDE) {
            if (sweep > 0 && memory[word] != value(word, sweep - 1))
                print('!');
            memory[word] = value(word, sweep);
        }
        print('.');
    }
}

/* The stack grows down from the swept memory. */
__attribute__((naked)) void _start(void)
{
    __asm__("mov %0, %%esp; call sweep_for_ever" : : "i"(START));
}
