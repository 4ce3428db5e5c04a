package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/rowfile"
)

// maxExpected bounds the memory of a wait.
const maxExpected = 1_000_000

// readExpected returns the partitions that a file names. The selection supplies the parts
// that a line leaves out, so that one list of keys serves for every run.
func readExpected(name string, sel partition.Selection) ([]partition.ID, error) {
	if sel.WantsLatest() {
		return nil, misuse("--expect needs the run's own ID, since the latest may still be the one before")
	}
	file := os.Stdin
	if name != "-" {
		var err error
		if file, err = os.Open(name); err != nil {
			return nil, misuse("--expect: %w", err)
		}
		defer file.Close()
	}
	var ids []partition.ID
	err := rowfile.EachLine(file, func(line string) error {
		if len(ids) == maxExpected {
			return fmt.Errorf("a wait takes at most %s", plural(maxExpected, "partition"))
		}
		id, err := parseExpected(line, sel)
		ids = append(ids, id)
		return err
	})
	if err == nil && ids == nil {
		err = errors.New("it names no partition")
	}
	if err != nil {
		return nil, misuse("--expect %s: %w", name, err)
	}
	return ids, nil
}

func parseExpected(line string, sel partition.Selection) (partition.ID, error) {
	parts, err := expectedParts(line)
	if err != nil {
		return partition.ID{}, err
	}
	for i, given := range parts {
		d := partition.Dimension(i)
		if parts[d], err = asStored(d, cmp.Or(given, sel.Selector[d])); err != nil {
			return partition.ID{}, err
		}
		if parts[d] == "" {
			return partition.ID{}, fmt.Errorf("it has no %s; add that, or give --%s", d, flagName(d.String()))
		}
	}
	id := parts.ID()
	if err := id.Validate(); err != nil {
		return id, err
	}
	if !sel.Matches(id) {
		return id, fmt.Errorf("%s contradicts the selecting flags; leave them out", id)
	}
	return id, nil
}

// expectedParts returns what a line says of an identity.
func expectedParts(line string) (partition.Parts, error) {
	switch line[0] {
	case '[', '"':
		return partition.Parts{}, errors.New("give a bare path or a JSON object on each line, with no quotes or array around them")
	case '{':
		var id partition.ID
		err := json.Unmarshal([]byte(line), &id)
		if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return partition.Parts{}, fmt.Errorf("%s must be a string", mistyped.Field[strings.LastIndexByte(mistyped.Field, '.')+1:])
		} else if err != nil {
			return partition.Parts{}, fmt.Errorf("give one whole JSON object on each line: %w", err)
		}
		return id.Parts(), nil
	default:
		prefix, err := partition.ParsePrefix(line)
		if err != nil {
			return partition.Parts{}, badPath(line, err)
		}
		return partition.Parts(prefix), nil
	}
}
