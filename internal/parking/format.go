package parking

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file is the format, which docs/storage.md describes.

const root = store.PrivateDir + "/parked"

// folder begins with a checksum of the identity, which keeps apart those that differ only
// in letter case. It has two levels because one name could pass 255 bytes.
func folder(id partition.ID) string {
	return fmt.Sprintf("%s/%08x.%s.%s/%s.%s.%s", root, crc32.ChecksumIEEE([]byte(id.Path())), id.Source, id.CustomerID, id.QueryName, id.LogicalDate, id.RunID)
}

func parseFolder(dir string) (partition.ID, bool) {
	_, name, _ := strings.Cut(strings.TrimPrefix(dir, root+"/"), ".")
	var parts partition.Parts
	copy(parts[:], strings.SplitN(strings.Replace(name, "/", ".", 1), ".", len(parts)))
	id := parts.ID()
	return id, id.ValidateStorable() == nil && folder(id) == dir
}

type kind string

const (
	// note says why the partition was parked. Its sequences are its latest message's at the time.
	note kind = "reason"
	// run has all of the partition's messages from its first sequence to its last.
	run kind = "messages"
	// drop has one message, an abort. The files before it count for nothing.
	drop kind = "abort"
)

const version = 1

// file is what a name says.
type file struct {
	first, last uint64
	// attempt is the highest among its messages.
	attempt int64
	kind    kind
}

func (f file) name() string {
	return fmt.Sprintf("%020d_%020d_%d.v%d.%s", f.first, f.last, f.attempt, version, f.kind)
}

var fileName = regexp.MustCompile(`^(\d{20})_(\d{20})_(\d{1,18})\.v(\d+)\.(reason|messages|abort)$`)

// parseName reports false for a file that is not ours, such as an editor's backup.
func parseName(name string) (file, bool, error) {
	match := fileName.FindStringSubmatch(path.Base(name))
	if match == nil {
		return file{}, false, nil
	}
	if match[4] != strconv.Itoa(version) {
		return file{}, true, fmt.Errorf("%s was parked by a newer release; upgrade this program", name)
	}
	first, firstErr := strconv.ParseUint(match[1], 10, 64)
	last, lastErr := strconv.ParseUint(match[2], 10, 64)
	attempt, attemptErr := strconv.ParseInt(match[3], 10, 64)
	return file{first, last, attempt, kind(match[5])}, errors.Join(firstErr, lastErr, attemptErr) == nil, nil
}

// encode writes each message as a dead letter of one chunk, which says its own size.
func encode(w io.Writer, messages []events.Message) error {
	return codec.Zstd.Encode(w, func(w io.Writer) error {
		for i := range messages {
			record, err := messages[i].Letter(events.Rejection{}).Chunks(math.MaxInt32)[0].Encode()
			if err != nil {
				return err
			}
			if _, err := w.Write(record); err != nil {
				return err
			}
		}
		return nil
	})
}

func decode(compressed io.Reader) ([]events.Message, error) {
	content, err := codec.Zstd.NewReader(compressed)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	var messages []events.Message
	for r := bufio.NewReader(content); ; {
		line, err := r.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(line) == 0 {
			return messages, nil
		} else if err != nil {
			return nil, err
		}
		chunk, err := events.ParseChunk(line)
		if err != nil {
			return nil, err
		}
		if chunk.Part, err = io.ReadAll(io.LimitReader(r, int64(chunk.Size))); err != nil {
			return nil, err
		}
		letter, err := events.JoinChunks([]events.Chunk{chunk})
		if err != nil {
			return nil, err
		}
		msg := events.Message{Sequence: letter.Sequence, Time: letter.Received, Subject: letter.Subject, Header: letter.Header, Body: letter.Body, Size: chunk.Size}
		msg.Interpret()
		messages = append(messages, msg)
	}
}
