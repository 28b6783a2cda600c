// Works in its working directory from many goroutines, beside the collector and preemption, and
// prints what it finds. It appends to descriptor 3.
package main

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"sync"
	"syscall"
)

var afterWriting = func(path string) {}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func fillFolder(number int) {
	folder := fmt.Sprint("tree/", number)
	check(os.MkdirAll(folder, 0o755))
	for round := 0; round < 40; round++ {
		content := bytes.Repeat([]byte{byte(number), byte(round)}, 1+round*round*40)
		file := must(os.CreateTemp(folder, "draft"))
		must(file.Write(content))
		if round%8 == 0 {
			check(file.Sync())
			runtime.GC()
		}
		check(file.Close())
		path := fmt.Sprint(folder, "/", round%5)
		check(os.Rename(file.Name(), path))
		if !bytes.Equal(must(os.ReadFile(path)), content) {
			log.Panic(path, " differs")
		}
		afterWriting(path)
	}
}

func mapAndLock() {
	file := must(os.Create("tree/mapped"))
	check(file.Truncate(8 << 20))
	check(syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	rival := must(os.Open("tree/mapped"))
	fmt.Println(syscall.Flock(int(rival.Fd()), syscall.LOCK_EX|syscall.LOCK_NB))
	must(file.WriteAt([]byte("written"), 5<<20))
	mapping := must(syscall.Mmap(int(file.Fd()), 0, 8<<20, syscall.PROT_READ|syscall.PROT_WRITE,
		syscall.MAP_SHARED))
	copy(mapping[1<<20:], mapping[5<<20:][:7])
	check(syscall.Munmap(mapping))
	must(io.Copy(must(os.Create("tree/copy")), rival))
	check(file.Close())
}

func survivePanic(nowhere *int) {
	defer func() { fmt.Println(recover()) }()
	*nowhere = 1
}

func main() {
	// The profiler's signals land anywhere.
	check(pprof.StartCPUProfile(io.Discard))
	check(os.Mkdir("tree", 0o755))
	var group sync.WaitGroup
	for number := 0; number < 32; number++ {
		group.Add(1)
		go func(number int) {
			defer group.Done()
			fillFolder(number)
		}(number)
	}
	mapAndLock()
	survivePanic(nil)

	inherited := os.NewFile(3, "inherited")
	must(inherited.WriteString("own\n"))
	check(os.Mkdir("tree/child", 0o755))
	child := exec.Command("sh", "-c", "echo child; echo here > made")
	child.Dir, child.Stdout = "tree/child", inherited
	check(child.Run())
	group.Wait()

	sum := crc32.NewIEEE()
	check(filepath.WalkDir("tree", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			fmt.Fprintln(sum, path, must(entry.Info()).Mode())
			must(sum.Write(must(os.ReadFile(path))))
		}
		return err
	}))
	fmt.Println(sum.Sum32(), must(os.Stat("tree/child/made")).Size())
	check(os.RemoveAll("tree"))
}
