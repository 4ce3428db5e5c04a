package wire

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net/textproto"

	"github.com/nats-io/nats.go"
)

// DeadLetter describes a rejected message.
type DeadLetter struct {
	// Sequence is where the message stood in RAW.
	Sequence uint64      `json:"sequence"`
	Subject  string      `json:"subject"`
	Header   nats.Header `json:"-"`
	Reason   Reason      `json:"reason"`
	Detail   string      `json:"detail"`
}

// ParseDeadLetter decodes a message of RAW_DLQ: a line of JSON, then a chunk of
// the original's subject, headers and body. Only the first chunk yields a letter.
func ParseDeadLetter(body []byte) (letter DeadLetter, first bool, err error) {
	var cover struct {
		DeadLetter
		Offset int `json:"offset"`
	}
	line, original, _ := bytes.Cut(body, []byte("\n"))
	if err := json.Unmarshal(line, &cover); err != nil {
		return DeadLetter{}, false, fmt.Errorf("dead letter: %w", err)
	}
	if cover.Offset > 0 {
		return DeadLetter{}, false, nil
	}
	_, afterSubject, _ := bytes.Cut(original, []byte("\r\n"))
	header, err := textproto.NewReader(bufio.NewReader(bytes.NewReader(afterSubject))).ReadMIMEHeader()
	if err != nil {
		return DeadLetter{}, false, fmt.Errorf("headers of dead letter %d: %w", cover.Sequence, err)
	}
	cover.Header = nats.Header(header)
	return cover.DeadLetter, true, nil
}
