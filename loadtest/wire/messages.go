package wire

import (
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
)

// What every end says of its query.
const (
	SchemaVersion = "v1"
	APIVersion    = "v16"
	QueryHash     = "9f2c41d07be3"
)

// Attempt makes the messages of one fetch of a partition. Number 0 sends no
// Raw-Attempt header, and so cannot number its rows.
type Attempt struct {
	ID     ID
	Number int64
}

// Rows returns an unnumbered rows message.
func (a Attempt) Rows(body []byte) *nats.Msg { return a.message("rows", body) }

// RowsAt returns a numbered rows message.
func (a Attempt) RowsAt(offset int, body []byte) *nats.Msg {
	msg := a.Rows(body)
	msg.Header.Set("Raw-Offset", strconv.Itoa(offset))
	return msg
}

// End returns the end message. An empty digest is left out.
func (a Attempt) End(rows int, digest string) *nats.Msg {
	body := fmt.Appendf(nil, `{"record_count":%d,"schema_version":%q,"api_version":%q,"query_hash":%q`,
		rows, SchemaVersion, APIVersion, QueryHash)
	if digest != "" {
		body = fmt.Appendf(body, `,"payload_sha256":%q`, digest)
	}
	return a.message("end", append(body, '}'))
}

// Abort returns the abort message.
func (a Attempt) Abort() *nats.Msg { return a.message("abort", nil) }

func (a Attempt) message(kind string, body []byte) *nats.Msg {
	msg := nats.NewMsg("raw." + a.ID.Tokens() + "." + kind)
	msg.Data = body
	if a.Number > 0 {
		msg.Header.Set("Raw-Attempt", strconv.FormatInt(a.Number, 10))
	}
	return msg
}
