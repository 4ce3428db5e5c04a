package codec

import (
	"bytes"
	"errors"
	"runtime"
	"testing"
)

func TestAMessageThatIsTooLargeLeavesOnlyTheBuffer(t *testing.T) {
	var bomb bytes.Buffer
	if err := Zstd.Compress(&bomb, bytes.NewReader(make([]byte, 2*MaxInflated))); err != nil {
		t.Fatal(err)
	}
	var in Inflater
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	_, err := in.Inflate(Zstd, bomb.Bytes())
	runtime.ReadMemStats(&after)
	if !errors.Is(err, ErrTooLarge) || after.HeapAlloc > before.HeapAlloc+MaxInflated*5/4 {
		t.Errorf("got %v, and the heap went from %d to %d bytes", err, before.HeapAlloc, after.HeapAlloc)
	}
}
