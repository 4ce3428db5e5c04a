package check

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// snapshot is a partition's folder at one moment. Two are equal only if neither
// file was written in between, even with the same bytes.
type snapshot struct {
	payload, metadata fileState
	metadataText      string
}

type fileState struct {
	exists  bool
	sha256  string
	written int64 // Unix nanoseconds
}

func (s snapshot) complete() bool { return s.payload.exists && s.metadata.exists }

func takeSnapshot(ctx context.Context, store Store, id wire.ID) (snapshot, error) {
	var text bytes.Buffer
	metadata, err := copyFile(ctx, &text, store, id, wire.MetadataFile)
	if err != nil {
		return snapshot{}, err
	}
	payload, err := copyFile(ctx, io.Discard, store, id, wire.PayloadFile)
	return snapshot{payload: payload, metadata: metadata, metadataText: text.String()}, err
}

// copyFile copies one of a partition's files to w. A missing file is no error.
func copyFile(ctx context.Context, w io.Writer, store Store, id wire.ID, file string) (fileState, error) {
	name := id.Path() + "/" + file
	r, written, err := store.Open(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return fileState{}, nil
	}
	if err != nil {
		return fileState{}, fmt.Errorf("open %s: %w", name, err)
	}
	defer r.Close()
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(w, hash), r); err != nil {
		return fileState{}, fmt.Errorf("read %s: %w", name, err)
	}
	return fileState{exists: true, sha256: hex.EncodeToString(hash.Sum(nil)), written: written.UnixNano()}, nil
}
