package main

import (
	"io"
	"os"
)

// readList reads a list of keys from a file, or with - from standard input. Any fault of it is misuse.
func readList[List any](name string, read func(io.Reader) (List, error)) (list List, err error) {
	file := os.Stdin
	if name != "-" {
		if file, err = os.Open(name); err != nil {
			return list, usageError{err}
		}
		defer file.Close()
	}
	if list, err = read(file); err != nil {
		return list, misuse("%s: %w", file.Name(), err)
	}
	return list, nil
}
