//go:build unix

package backend

import (
	"math"
	"syscall"
)

// descriptorLimit returns the soft limit, which Go has raised as far as it goes.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
