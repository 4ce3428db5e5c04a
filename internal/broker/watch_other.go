//go:build !linux && !darwin

package broker

import "syscall"

func limitUnsent(_, _ string, _ syscall.RawConn) error { return nil }
