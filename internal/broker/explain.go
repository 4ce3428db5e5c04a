package broker

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// JetStream's error codes.
const (
	codeAccountFull         jetstream.ErrorCode = 10002
	codeNoPeers             jetstream.ErrorCode = 10005
	codeServerFull          jetstream.ErrorCode = 10023
	codeTooManyConsumers    jetstream.ErrorCode = 10026
	codeTooManyStreams      jetstream.ErrorCode = 10027
	codeNoStorage           jetstream.ErrorCode = 10047
	codeMessageTooLarge     jetstream.ErrorCode = 10054
	codeStreamMismatch      jetstream.ErrorCode = 10060
	codeSubjectsOverlap     jetstream.ErrorCode = 10065
	codeReplicasUnsupported jetstream.ErrorCode = 10074
	codeStreamFull          jetstream.ErrorCode = 10077
	codeNoTier              jetstream.ErrorCode = 10120
	codeStreamTooLarge      jetstream.ErrorCode = 10122
	codeIdleTooLong         jetstream.ErrorCode = 10153
	codeNoBatches           jetstream.ErrorCode = 10174
)

// Explain adds the remedy to the errors that a setting or a limit causes.
func Explain(err error) error {
	const sizes = "`sinkworker status` shows what each stream holds"
	switch {
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount), errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("%w; enable JetStream on the server and for the account or, behind a leaf node, set NATS_JS_DOMAIN to the hub's domain", err)
	case errors.Is(err, nats.ErrMaxPayload):
		return fmt.Errorf("%w; raise the server's or the account's max_payload", err)
	case HasCode(err, codeMessageTooLarge):
		return fmt.Errorf("%w; raise the stream's max_msg_size", err)
	case HasCode(err, codeTooManyConsumers):
		return fmt.Errorf("%w; raise the account's or the stream's max_consumers, or the server's default_max_consumers, to two for each worker and one for each loader", err)
	case HasCode(err, codeTooManyStreams):
		return fmt.Errorf("%w: %s; raise the account's max_streams, of which sinkworker takes five", ErrUnusable, description(err))
	case HasCode(err, codeNoPeers) && !isNoRoom(err):
		return fmt.Errorf("%w; each replica needs a server that is up and within its max_ha_assets, or else lower NATS_REPLICAS", err)
	case HasCode(err, codeNoTier):
		return fmt.Errorf("%w: %w; set NATS_REPLICAS to a number for which the account has a tier", ErrUnusable, err)
	case HasCode(err, codeServerFull):
		return fmt.Errorf("the NATS server's storage is full, so no stream can be written; raise its max_file_store. %s: %w", sizes, err)
	case HasCode(err, codeAccountFull):
		return fmt.Errorf("the NATS account's storage is full, so no stream can be written; raise its max_file. %s: %w", sizes, err)
	case HasCode(err, codeSubjectsOverlap):
		return fmt.Errorf("%w: %s; give sinkworker a NATS account of its own", ErrUnusable, description(err))
	case HasCode(err, codeReplicasUnsupported):
		return fmt.Errorf("%w: %w; set NATS_REPLICAS=1", ErrUnusable, err)
	default:
		return err
	}
}

// explainConnection adds the remedy to a server's complaint about the connection. It
// knows them by their text, since nats.go passes some on as no more than that.
func explainConnection(err error) error {
	for complaint, remedy := range map[string]string{
		"maximum subscriptions":       "raise max_subscriptions of the server, the account or the user; 16 is enough for a worker",
		"maximum connections":         "raise the server's max_connections",
		"maximum account active":      "raise the account's max_connections",
		"maximum control line":        "raise the server's max_control_line to its default, 4096",
		"maximum payload":             "raise the server's or the account's max_payload",
		"too many tokens":             "raise the server's max_subscription_tokens to 16",
		"permissions violation for p": "log in as the user that this needs, such as worker for a worker (NATS_USER), or allow the user that subject, as deploy/nats/users.conf does",
	} {
		if strings.Contains(strings.ToLower(err.Error()), complaint) {
			return fmt.Errorf("%w; %s", err, remedy)
		}
	}
	return err
}

// isNoRoom reports whether a stream was refused for its size.
func isNoRoom(err error) bool {
	if HasCode(err, codeNoPeers) {
		// A cluster lists its reasons, and a server that is offline may have the room.
		return strings.Contains(description(err), "insufficient storage") && !strings.Contains(description(err), "offline")
	}
	return HasCode(err, codeNoStorage, codeStreamTooLarge)
}

func isWrongLastSequence(err error) bool {
	return HasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant)
}

// HasCode reports whether err is JetStream's, with one of the codes.
func HasCode(err error, codes ...jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, api.ErrorCode)
}

// description returns the broker's own words for an error.
func description(err error) string {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.Description
	}
	return err.Error()
}
