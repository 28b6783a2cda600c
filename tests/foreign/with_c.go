// With this file, files.go links libc, and also reaches its files through that.
package main

// #include <stdlib.h>
// #include <unistd.h>
import "C"

import (
	"log"
	"unsafe"
)

func init() {
	afterWriting = func(path string) {
		text := C.CString(path)
		defer C.free(unsafe.Pointer(text))
		if C.access(text, C.R_OK) != 0 {
			log.Panic("libc does not see ", path)
		}
	}
}
