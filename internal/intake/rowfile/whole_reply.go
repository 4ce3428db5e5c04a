package rowfile

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// CheckAreRows is CheckIsRow for each of a run's rows. Its error is an *Error.
func (r Run) CheckAreRows() error {
	var n int64
	var cleared []byte // the last first name that no reply has, which most rows share
	for row := range r.All() {
		if name := firstName(row); !bytes.Equal(name, cleared) {
			if !mayBeReply(string(name)) {
				cleared = name
			} else if err := CheckIsRow(row); err != nil {
				return &Error{r.StartOf(n), err}
			}
		}
		n++
	}
	return nil
}

// CheckIsRow fails if an object that is about to be taken for a row is a whole reply: an
// error as Google's APIs, OAuth or GraphQL send it, or a batch of Google Ads. Only a reply's own
// fields make it one, so a row may have an error or results beside others.
func CheckIsRow(object []byte) error {
	if !mayBeReply(string(firstName(object))) {
		return nil
	}
	fields, _ := partition.ParseFields(object) // A row with a name twice is no reply.
	hasOnly := func(belongs func(name string) bool) bool {
		return !slices.ContainsFunc(fields, func(f partition.Field) bool { return !belongs(f.Name) })
	}
	failed, errs, results := valueOf(fields, "error"), valueOf(fields, "errors"), valueOf(fields, "results")
	hasMask := slices.ContainsFunc(fields, func(f partition.Field) bool { return roleOf(f.Name) == fieldMask })
	switch {
	case len(fields) == 1 && member(failed, "code") != nil && (member(failed, "message") != nil || member(failed, "status") != nil):
		return errFailed(failed)
	case failed != nil && valueOf(fields, "error_description") != nil && hasOnly(ofOAuth):
		return errFailed(valueOf(fields, "error_description"))
	case member(errs, "message") != nil && hasOnly(ofGraphQL):
		return errFailed(errs)
	case hasMask && results != nil, (hasMask || arrayOfRows.Match(results)) && hasOnly(ofBatch):
		return errors.New("this is a batch of Google Ads' reply, and would be stored as one row; to send the rows in it, add --rows-at results")
	}
	return nil
}

var arrayOfRows = regexp.MustCompile(`^\[\s*[{\]]`)

func ofGraphQL(name string) bool { return name == "errors" || name == "data" || name == "extensions" }

func ofOAuth(name string) bool { return name == "error" || strings.HasPrefix(name, "error_") }

func ofBatch(name string) bool { return name == "results" || roleOf(name).ofGoogleAds() }

// mayBeReply judges by the first field's name, so that few rows are parsed twice.
func mayBeReply(name string) bool { return ofOAuth(name) || ofGraphQL(name) || ofBatch(name) }

func firstName(object []byte) []byte {
	_, rest, _ := bytes.Cut(object, []byte(`"`))
	name, _, _ := bytes.Cut(rest, []byte(`"`))
	return name
}
