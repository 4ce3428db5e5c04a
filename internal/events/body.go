package events

import (
	"errors"

	"github.com/sinkworker/sinkworker/internal/codec"
	"github.com/sinkworker/sinkworker/internal/jsonl"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Inflate undoes a body's Content-Encoding. The result is valid until the
// inflater's next use.
func Inflate(inflater *codec.Inflater, encoding codec.Codec, body []byte) ([]byte, *Rejection) {
	plain, err := inflater.Inflate(encoding, body)
	switch {
	case errors.Is(err, codec.ErrTooLarge):
		return nil, Reject(TooLarge, "the body inflates past %d MiB; send fewer rows in a message", codec.MaxInflated>>20)
	case err != nil:
		return nil, Reject(InvalidHeader, "%s is %s, but the body does not decompress (%v); compress it whole, or leave the header out", EncodingHeader, encoding, err)
	}
	return plain, nil
}

// ParseRows reads the body of a rows message.
func ParseRows(body []byte) (jsonl.Rows, *Rejection) {
	if len(body) > codec.MaxInflated {
		return jsonl.Rows{}, Reject(TooLarge, "the body is over %d MiB; send fewer rows in a message", codec.MaxInflated>>20)
	}
	rows, err := jsonl.ParseRows(body)
	return rows, rejectBody(InvalidRow, err)
}

// ParseEnd reads the body of an end message for partition id.
func ParseEnd(id partition.ID, body []byte) (partition.Metadata, *Rejection) {
	meta, err := partition.ParseEnd(id, body)
	return meta, rejectBody(InvalidMetadata, err)
}

func rejectBody(reason Reason, err error) *Rejection {
	if err == nil {
		return nil
	}
	if errors.Is(err, jsonl.ErrTooLarge) {
		reason = TooLarge
	}
	return &Rejection{reason, err.Error()}
}
