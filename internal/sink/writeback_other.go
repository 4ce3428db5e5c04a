//go:build !linux

package sink

func writeBehind(string, int64, int64) {}
