package broker

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// JetStream's error codes.
const (
	codeAccountFull         jetstream.ErrorCode = 10002
	codeNoPeers             jetstream.ErrorCode = 10005
	codeServerFull          jetstream.ErrorCode = 10023
	codeNoStorage           jetstream.ErrorCode = 10047
	codeStreamMismatch      jetstream.ErrorCode = 10060
	codeSubjectsOverlap     jetstream.ErrorCode = 10065
	codeReplicasUnsupported jetstream.ErrorCode = 10074
	codeStreamFull          jetstream.ErrorCode = 10077
	codeStreamTooLarge      jetstream.ErrorCode = 10122
)

// Explain adds the remedy to the errors that a setting or a limit causes.
func Explain(err error) error {
	const sizes = "`sinkworker status` shows what each stream holds, and whether all have a size"
	switch {
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return fmt.Errorf("%w; enable JetStream on the server and for the account", err)
	case hasCode(err, codeServerFull):
		return fmt.Errorf("the NATS server's storage is full, so no stream can be written; raise its max_file_store. %s: %w", sizes, err)
	case hasCode(err, codeAccountFull):
		return fmt.Errorf("the NATS account's storage is full, so no stream can be written; raise its max_file. %s: %w", sizes, err)
	case hasCode(err, codeSubjectsOverlap):
		return fmt.Errorf("%w: %s; give sinkworker a NATS account of its own", ErrUnusable, description(err))
	case hasCode(err, codeReplicasUnsupported):
		return fmt.Errorf("%w: %s; set NATS_REPLICAS=1", ErrUnusable, description(err))
	default:
		return err
	}
}

// isNoRoom reports whether a stream was refused for its size.
func isNoRoom(err error) bool {
	if hasCode(err, codeNoPeers) {
		// A cluster lists its reasons, and a server that is offline may have the room.
		return strings.Contains(description(err), "insufficient storage") && !strings.Contains(description(err), "offline")
	}
	return hasCode(err, codeNoStorage, codeStreamTooLarge)
}

func isWrongLastSequence(err error) bool {
	return hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant)
}

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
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
