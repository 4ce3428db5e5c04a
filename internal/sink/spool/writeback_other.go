//go:build !linux

package spool

func writeBehind(string, int64, int64) {}
