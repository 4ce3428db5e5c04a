package events

import (
	"errors"
	"time"
)

// ErrRefused means that a limit of the stream keeps an event out.
var ErrRefused = errors.New("RAW_EVENTS refuses the event")

// Stream is the state of the stream RAW_EVENTS.
type Stream struct {
	// Created tells the stream from one that was deleted, whose sequences it repeats.
	Created time.Time
	// First and Last are the sequences held. If there are none, First is Last+1, or both are 0.
	First, Last uint64
	// FirstStored and LastStored are when those were stored, if any is held.
	FirstStored, LastStored time.Time
	// Messages and Bytes are what it holds. A limit that is not positive is none.
	Messages, Bytes       uint64
	MaxMessages, MaxBytes int64
	// Route changes whenever the stream may have been replaced without the one who asks being told.
	Route string
}

// Holes returns how many messages have been removed from between First and Last.
func (s Stream) Holes() uint64 {
	if s.Messages == 0 {
		return 0
	}
	return s.Last - s.First + 1 - s.Messages
}

// Stored is a message of RAW_EVENTS.
type Stored struct {
	Sequence uint64
	Time     time.Time
	Subject  string
	Body     []byte
}
