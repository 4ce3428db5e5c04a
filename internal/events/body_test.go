package events

import (
	"bytes"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/sinkworker/sinkworker/internal/codec"
)

func compress(t *testing.T, c codec.Codec, plain []byte) []byte {
	t.Helper()
	var buf bytes.Buffer
	if err := c.Compress(&buf, bytes.NewReader(plain)); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

func TestABodyInflatesUpToTheLimitAndNoFurther(t *testing.T) {
	var inflater codec.Inflater
	largest := bytes.Repeat([]byte(" "), codec.MaxInflated)
	for _, c := range []codec.Codec{codec.Zstd, codec.Gzip} {
		whole, oneMore := compress(t, c, largest), compress(t, c, []byte(" "))
		if got, why := Inflate(&inflater, c, whole); why != nil || !bytes.Equal(got, largest) {
			t.Errorf("%s: got %d bytes, %v", c, len(got), why)
		}
		for name, bad := range map[string]struct {
			body []byte
			want Reason
		}{
			"one byte too many": {append(bytes.Clone(whole), oneMore...), TooLarge},
			"one long frame":    {compress(t, c, bytes.Repeat([]byte("{\"n\":12345}\n"), 3<<20)), TooLarge},
			"a bomb":            {bytes.Repeat(whole, 50), TooLarge},
			"truncated":         {whole[:len(whole)-1], InvalidHeader},
			"not compressed":    {[]byte(`{"campaign":"Brand"}`), InvalidHeader},
		} {
			if _, why := Inflate(&inflater, c, bad.body); why == nil || why.Reason != bad.want {
				t.Errorf("%s, %s: got %v, want %s", c, name, why, bad.want)
			}
		}
	}
}

// zstd --long, and its highest levels, ask for a large window even for a small stream.
func TestAFrameWithALargeWindowIsRead(t *testing.T) {
	var buf bytes.Buffer
	enc, err := zstd.NewWriter(&buf, zstd.WithWindowSize(128<<20), zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := enc.Write([]byte("{}")); err != nil || enc.Flush() != nil || enc.Close() != nil {
		t.Fatal("could not compress", err)
	}
	if got, why := Inflate(new(codec.Inflater), codec.Zstd, buf.Bytes()); string(got) != "{}" {
		t.Errorf("got %q, %v", got, why)
	}
}
