package s3

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"hash"
	"io"
	"sync"

	md5simd "github.com/minio/md5-simd"
)

// lane is one of the hashes that a core advances together, with vector instructions.
// MD5 cannot be sped up within one body, and is otherwise the largest cost of an upload.
// With AVX2, four bodies at once take half the CPU of crypto/md5, and sixteen a third.
type lane struct {
	hash   hash.Hash
	buffer [64 << 10]byte
}

// lanes, and the library's goroutine, last as long as the process, since it never forgets
// a hash that is closed. Where it has no vector code, they are plain MD5.
var lanes = sync.OnceValue(func() chan *lane {
	server, idle := md5simd.NewServer(), make(chan *lane, 16)
	for range cap(idle) {
		idle <- &lane{hash: server.NewHash()}
	}
	return idle
})

// contentMD5 returns the Content-MD5 header of a request's body.
func contentMD5(ctx context.Context, body *io.SectionReader) (string, error) {
	if body.Size() < bulkSize {
		return digest(md5.New(), body, make([]byte, min(body.Size()+1, 32<<10)))
	}
	select {
	case l := <-lanes():
		defer func() { lanes() <- l }()
		l.hash.Reset()
		return digest(l.hash, body, l.buffer[:])
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func digest(sum hash.Hash, body *io.SectionReader, buffer []byte) (string, error) {
	n, err := io.CopyBuffer(sum, body, buffer)
	if err != nil {
		return "", fmt.Errorf("read the content: %w", err)
	}
	if n < body.Size() {
		return "", fmt.Errorf("the content ends %d bytes early", body.Size()-n)
	}
	return base64.StdEncoding.EncodeToString(sum.Sum(nil)), nil
}
