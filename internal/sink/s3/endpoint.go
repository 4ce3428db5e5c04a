package s3

import (
	"context"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/auth"
	endpoints "github.com/aws/smithy-go/endpoints"
)

// fixedEndpoint resolves a store's endpoint once, since it is the same for every
// file. The SDK would go through its rules twice for each request, and in a region that
// is not Amazon's compile its patterns too, which doubles the cost of a small request.
type fixedEndpoint struct {
	rules    s3.EndpointResolverV2
	resolved atomic.Pointer[endpoints.Endpoint]
}

func (f *fixedEndpoint) ResolveEndpoint(ctx context.Context, params s3.EndpointParameters) (endpoints.Endpoint, error) {
	if aws.ToBool(params.DisableS3ExpressSessionAuth) {
		return f.rules.ResolveEndpoint(ctx, params) // The request for a directory bucket's session.
	}
	resolved := f.resolved.Load()
	if resolved == nil {
		endpoint, err := f.rules.ResolveEndpoint(ctx, params)
		if err != nil {
			return endpoint, err
		}
		resolved = &endpoint
		f.resolved.Store(resolved)
	}
	// A request writes to the options that it is given.
	endpoint := *resolved
	endpoint.Properties = copyOf(resolved.Properties)
	if shared, ok := auth.GetAuthOptions(&resolved.Properties); ok {
		own := make([]*auth.Option, len(shared))
		for i, o := range shared {
			own[i] = &auth.Option{SchemeID: o.SchemeID, IdentityProperties: copyOf(o.IdentityProperties), SignerProperties: copyOf(o.SignerProperties)}
		}
		auth.SetAuthOptions(&endpoint.Properties, own)
	}
	return endpoint, nil
}

func copyOf(properties smithy.Properties) (own smithy.Properties) {
	own.SetAll(&properties)
	return own
}
