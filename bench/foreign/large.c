// Does nothing, with over 100 MB of real code that never runs: copies of the file that CODE names.
__asm__(".text\n.rept 4\n.incbin \"" CODE "\"\n.endr");

int main(void) { return 0; }
