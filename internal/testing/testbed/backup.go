package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Backup is a stream as `nats stream backup` saves it.
type Backup struct {
	Config json.RawMessage `json:"config"`
	State  json.RawMessage `json:"state"`

	stream string
	chunks [][]byte
}

const backupTimeout = 5 * time.Second

// TakeBackup leaves out the stream's consumers.
func TakeBackup(ctx context.Context, nc *nats.Conn, stream string) (Backup, error) {
	ctx, cancel := context.WithTimeout(ctx, backupTimeout)
	defer cancel()
	b := Backup{stream: stream}
	chunks, err := nc.SubscribeSync(nats.NewInbox())
	if err != nil {
		return b, err
	}
	defer chunks.Unsubscribe() //nolint:errcheck // It fails only once the connection is closed.
	request := fmt.Appendf(nil, `{"deliver_subject":%q,"no_consumers":true}`, chunks.Subject)
	if err := ask(ctx, nc, "$JS.API.STREAM.SNAPSHOT."+stream, request, &b); err != nil {
		return b, err
	}
	for {
		msg, err := chunks.NextMsgWithContext(ctx)
		if err != nil {
			return b, err
		}
		if len(msg.Data) == 0 {
			if why := msg.Header.Get("Description"); why != "" {
				return b, errors.New(why)
			}
			return b, nil
		}
		b.chunks = append(b.chunks, msg.Data)
		if msg.Reply != "" {
			if err := msg.Respond(nil); err != nil {
				return b, err
			}
		}
	}
}

// Extent is what a backup holds.
func (b Backup) Extent() (state jetstream.StreamState) {
	_ = json.Unmarshal(b.State, &state) // The server wrote it.
	return state
}

// Restore creates the stream, which must not exist. It calls meanwhile before it sends the messages.
func (b Backup) Restore(ctx context.Context, nc *nats.Conn, meanwhile ...func()) error {
	ctx, cancel := context.WithTimeout(ctx, 4*backupTimeout)
	defer cancel()
	request, err := json.Marshal(b)
	if err != nil {
		return err
	}
	var upload struct {
		Subject string `json:"deliver_subject"`
	}
	if err := ask(ctx, nc, "$JS.API.STREAM.RESTORE."+b.stream, request, &upload); err != nil {
		return err
	}
	for _, do := range meanwhile {
		do()
	}
	for _, chunk := range b.chunks {
		if _, err := nc.RequestWithContext(ctx, upload.Subject, chunk); err != nil {
			return err
		}
	}
	return ask(ctx, nc, upload.Subject, nil, &struct{}{})
}

// ask makes a request of JetStream's API, and decodes the reply.
func ask[Reply any](ctx context.Context, nc *nats.Conn, subject string, request []byte, reply *Reply) error {
	msg, err := nc.RequestWithContext(ctx, subject, request)
	if err != nil {
		return fmt.Errorf("%s: %w", subject, err)
	}
	var outcome struct{ Error *jetstream.APIError }
	if err := json.Unmarshal(msg.Data, &outcome); err != nil {
		return err
	}
	if outcome.Error != nil {
		return fmt.Errorf("%s: %w", subject, outcome.Error)
	}
	return json.Unmarshal(msg.Data, reply)
}
