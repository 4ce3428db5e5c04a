package broker

import (
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sinkworker/sinkworker/internal/retry"
)

// This file speaks to the JetStream API itself, because nats.go sends a get to
// any replica if the stream allows that, and a follower may not have the message
// yet. These requests are answered by the leader alone.

// ErrNoMessage means that the stream's leader has no such message, or cannot read it.
var ErrNoMessage = retry.Final(errors.New("no such message"))

// apiSubject returns where a request goes. A leaf node passes on only those that name a domain.
func (b *Broker) apiSubject(request string) string {
	if b.domain == "" {
		return "$JS.API." + request
	}
	return "$JS." + b.domain + ".API." + request
}

type getRequest struct {
	Sequence uint64 `json:"seq,omitempty"`
	NextFor  string `json:"next_by_subj,omitempty"`
	LastFor  string `json:"last_by_subj,omitempty"`
}

type storedMessage struct {
	Subject  string    `json:"subject"`
	Sequence uint64    `json:"seq"`
	Header   []byte    `json:"hdrs"`
	Data     []byte    `json:"data"`
	Time     time.Time `json:"time"`
}

type apiResponse struct {
	Error   *jetstream.APIError `json:"error"`
	Message storedMessage       `json:"message"`
	Config  jsontext.Value      `json:"config"`
}

// get is for any stream but RAW, which has getRaw.
func (b *Broker) get(ctx context.Context, stream string, req getRequest) (storedMessage, error) {
	timeout := TransferTimeout
	if stream == stateStream {
		timeout = RequestTimeout
	}
	resp, err := request(ctx, b, timeout, "STREAM.MSG.GET."+stream, req)
	return resp.Message, err
}

func (b *Broker) purge(ctx context.Context, stream string, req jetstream.StreamPurgeRequest) error {
	_, err := request(ctx, b, TransferTimeout, "STREAM.PURGE."+stream, req)
	return err
}

type consumerRequest struct {
	Stream string         `json:"stream_name"`
	Action string         `json:"action"`
	Config jsontext.Value `json:"config"`
}

// Reassign has each server of a loader's consumer make that if it lacks it. It sends back the very
// settings that the consumer has, which nats.go may not all know.
func (b *Broker) Reassign(ctx context.Context, loader string) error {
	name := EventsStream + "." + loader
	info, err := request(ctx, b, RequestTimeout, "CONSUMER.INFO."+name, struct{}{})
	if err == nil {
		_, err = request(ctx, b, RequestTimeout, "CONSUMER.CREATE."+name, consumerRequest{EventsStream, "update", info.Config})
	}
	return err
}

func request[Request struct{} | consumerRequest | getRequest | jetstream.StreamPurgeRequest](ctx context.Context, b *Broker, timeout time.Duration, subject string, req Request) (apiResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var resp apiResponse
	body, err := json.Marshal(req, json.OmitZeroStructFields(true))
	if err != nil {
		return resp, err
	}
	reply, err := b.nc.RequestWithContext(ctx, b.apiSubject(subject), body)
	if err != nil {
		return resp, err
	}
	// This decoder is several times as fast as encoding/json on a large message.
	switch err := json.Unmarshal(reply.Data, &resp); {
	case err != nil || resp.Error == nil:
		return resp, err
	case resp.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
		return resp, ErrNoMessage
	default:
		return resp, resp.Error
	}
}
