package s3

import (
	"bytes"
	"errors"
	"fmt"
	"html"
	"net/http"
	"regexp"
	"slices"
	"strings"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// replyError is an answer of the store other than success.
type replyError struct {
	status  int
	code    string // S3's, or else the status's name, or empty
	message string
	page    string // the words of an answer that was not S3's XML
	region  string // the bucket's, if the store named it
}

func (e *replyError) Error() string {
	text := fmt.Sprintf("the store answered %d", e.status)
	if e.page != "" {
		return fmt.Sprintf("%s, not in S3's XML: %q", text, e.page)
	}
	if e.code == "" {
		return text + " with an unreadable body"
	}
	text += " " + e.code
	if e.message != "" && e.message != http.StatusText(e.status) {
		text += " (" + strings.TrimSuffix(e.message, ".") + ")"
	}
	return text
}

// Is has a missing bucket count as a missing folder does, and so too keys that open none.
func (e *replyError) Is(target error) bool {
	return target == store.ErrNoRoot && hasCode(e, "NoSuchBucket", "InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken")
}

// errUnsettled is a write that the store did not take, although its answer says
// that the key is taken.
var errUnsettled = errors.New("the store says that the object exists, and does not show it")

// translate replaces an error of the SDK by a *networkError, a *replyError or
// the context's error. What failed before a request was sent stays as it is.
func translate(err error) error {
	if err == nil {
		return nil
	}
	if canceled, ok := errors.AsType[*smithy.CanceledError](err); ok {
		return canceled.Err
	}
	if network, ok := errors.AsType[*networkError](err); ok {
		return network
	}
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		// The SDK's message quotes the program's output, secrets included.
		return errors.New("credential_process in the AWS profile gave no usable credentials")
	}
	response, ok := errors.AsType[*awshttp.ResponseError](err)
	if !ok || response.HTTPStatusCode() == 0 {
		return err
	}
	reply := &replyError{status: response.HTTPStatusCode(), region: response.Response.Header.Get("X-Amz-Bucket-Region")}
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		reply.code, reply.message = refusal.ErrorCode(), refusal.ErrorMessage()
	}
	if body, ok := response.Response.Body.(*replyBody); ok && (reply.code == "" || !bytes.Contains(body.kept, []byte("<Code>"))) {
		reply.page = wordsOf(string(body.kept), response.Response.Request.Header.Get("X-Amz-Security-Token"))
	}
	return reply
}

var markup = regexp.MustCompile(`(?is)<!--.*?-->|<script.*?(?:</script>|$)|<style.*?(?:</style>|$)|<[^>]*>`)

// wordsOf returns the start of what a page of HTML or plain text says, on one line. A
// proxy's page may repeat the request's headers, and so its session token.
func wordsOf(page, token string) string {
	const maxCharacters = 400
	if strings.HasPrefix(strings.TrimSpace(page), "<") {
		page = html.UnescapeString(markup.ReplaceAllString(page, " "))
	}
	if token != "" {
		page = strings.ReplaceAll(page, token, "[secret]")
	}
	words := []rune(strings.Join(strings.Fields(page), " "))
	if len(words) > maxCharacters {
		return string(words[:maxCharacters]) + "..."
	}
	return string(words)
}

// transient tells whether the request that failed with err may succeed if sent
// again unchanged.
func transient(err error) bool {
	if network, ok := errors.AsType[*networkError](err); ok {
		return !network.untrusted() && !network.plaintext()
	}
	reply, ok := errors.AsType[*replyError](err)
	if !ok {
		return errors.Is(err, errUnsettled)
	}
	switch reply.status {
	case http.StatusOK, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return true
	case http.StatusNotImplemented:
		return false
	}
	return reply.status >= http.StatusInternalServerError ||
		hasCode(err, "RequestTimeout", "IncompleteBody", "BadDigest")
}

// busy tells whether the store has asked for fewer requests or connections. The status must
// do, because the answer to a HEAD has no code, nor has that of a load balancer.
func busy(err error) bool {
	if network, ok := errors.AsType[*networkError](err); ok {
		return network.crowded
	}
	return hasStatus(err, http.StatusServiceUnavailable) || hasStatus(err, http.StatusTooManyRequests) || hasCode(err, "SlowDown")
}

func stalled(err error) bool {
	network, ok := errors.AsType[*networkError](err)
	return ok && network.stalled
}

func hasStatus(err error, status int) bool {
	reply, ok := errors.AsType[*replyError](err)
	return ok && reply.status == status
}

func hasCode(err error, codes ...string) bool {
	reply, ok := errors.AsType[*replyError](err)
	return ok && slices.Contains(codes, reply.code)
}
