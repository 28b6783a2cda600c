// What calls.c measures, through Go's os package.
package main

import (
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"time"
)

const page, fileBytes, calls = 4096, 64 << 20, 200000

func require(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	file, err := os.OpenFile(os.Args[1], os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
	require(err)
	block := make([]byte, page)
	write := func(bytes, offset int64) {
		binary.LittleEndian.PutUint64(block, uint64(offset))
		_, err := file.WriteAt(block[:bytes], offset)
		require(err)
	}
	read := func(bytes, offset int64) {
		_, err := file.ReadAt(block[:bytes], offset)
		if err != nil || binary.LittleEndian.Uint64(block) != uint64(offset) {
			log.Fatal("wrong data: ", err)
		}
	}
	stat := func(bytes, offset int64) {
		about, err := os.Stat(os.Args[1])
		if err != nil || about.Size() < offset+bytes {
			log.Fatal("wrong size: ", err)
		}
	}
	measure := func(call func(int64, int64), bytes int64) {
		start, random := time.Now(), uint64(1)
		for count := 0; count < calls; count++ {
			random = random*6364136223846793005 + 1442695040888963407
			call(bytes, int64(random>>32)%fileBytes&-bytes)
		}
		stat(0, fileBytes)
		fmt.Println(float64(time.Since(start).Nanoseconds()) / calls)
		require(file.Sync())
	}

	for offset := int64(0); offset < fileBytes; offset += page {
		write(page, offset)
	}
	require(file.Sync())
	measure(write, 64)
	measure(write, page)
	measure(read, page)
	measure(stat, 1)
}
