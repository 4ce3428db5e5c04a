package sink

import (
	"context"
	"errors"
	"fmt"

	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Verify reads all of a folder and returns what is wrong with it, a sentence
// each. The error is the store's, and says nothing about the folder. A payload
// without metadata is unfinished rather than damaged.
func (s *RawSink) Verify(ctx context.Context, folder Folder) ([]string, error) {
	var problems []string
	inPartition := folder.ID != partition.ID{}
	for _, file := range folder.Files {
		if !inPartition {
			problems = append(problems, "stray file "+partition.Quote(file.Name)+" outside any partition")
		} else if file.Name != partition.MetadataFile && !isPayload(file.Name) {
			problems = append(problems, "stray file "+partition.Quote(file.Name))
		}
	}
	if !folder.Finalized() {
		return problems, nil
	}
	if payloads := folder.payloads(); len(payloads) > 1 {
		problems = append(problems, fmt.Sprintf("more than one payload: %q", payloads))
	}
	err := s.verifyContent(ctx, folder.ID)
	if errors.Is(err, ErrDamaged) {
		return append(problems, err.Error()), nil
	}
	return problems, err
}

func (s *RawSink) verifyContent(ctx context.Context, id partition.ID) error {
	r, err := s.OpenPartition(ctx, id)
	if err != nil {
		return err
	}
	// A wrong count or digest explains a bad row, so it is reported first.
	var badRow error
	index := 0
	for row, err := range r.Rows(ctx) {
		if err != nil {
			return err
		}
		if rows, err := jsonl.ParseRows(row); badRow == nil && !errors.Is(err, jsonl.ErrTooLarge) && rows.Len() != 1 {
			badRow = fmt.Errorf("%w: row %d is not one JSON object", ErrDamaged, index)
		}
		index++
	}
	return badRow
}
