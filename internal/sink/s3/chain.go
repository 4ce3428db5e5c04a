package s3

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/smithy-go/logging"
)

// loadChain fills in what cfg leaves out from the SDK's chain: the environment, the
// shared files, and the services that those name. It sends no request.
func loadChain(ctx context.Context, cfg Config, client aws.HTTPClient) (aws.Config, error) {
	options := []func(*config.LoadOptions) error{
		config.WithHTTPClient(client),
		config.WithRegion(cfg.Region),
		config.WithDefaultRegion(defaultRegion),         // The token service needs one too.
		config.WithDefaultsMode(aws.DefaultsModeLegacy), // "auto" would send a request
		config.WithLogger(logging.Nop{}),
	}
	if cfg.AccessKeyID != "" {
		keys := credentials.NewStaticCredentialsProvider(cfg.AccessKeyID, cfg.SecretAccessKey, "")
		options = append(options, config.WithCredentialsProvider(keys))
	}
	load := func(ctx context.Context) (aws.Config, error) { return config.LoadDefaultConfig(ctx, options...) }

	following := &fileCredentials{load: load, files: []sharedFile{
		{path: cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), config.DefaultSharedCredentialsFilename())},
		{path: cmp.Or(os.Getenv("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename())},
	}}
	following.filesChanged() // Before loading, so that no change is missed.
	chain, err := load(ctx)
	if err != nil {
		return chain, fmt.Errorf("read the AWS configuration: %w", err)
	}
	if cfg.AccessKeyID == "" && chain.Credentials != nil {
		following.current = chain.Credentials
		chain.Credentials = following
	}
	return chain, nil
}

// fileCredentials are those of the SDK's chain, loaded again whenever a shared file has
// changed. The SDK reads the files once, and agents that rotate keys rewrite them.
type fileCredentials struct {
	load func(context.Context) (aws.Config, error)

	mu      sync.Mutex
	files   []sharedFile
	current aws.CredentialsProvider
}

type sharedFile struct {
	path    string
	content []byte
}

// Retrieve implements aws.CredentialsProvider.
func (c *fileCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	return c.provider(ctx).Retrieve(ctx)
}

func (c *fileCredentials) provider(ctx context.Context) aws.CredentialsProvider {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.filesChanged() {
		// A file that does not load is half written, and will change again.
		if chain, err := c.load(ctx); err == nil && chain.Credentials != nil {
			c.current = chain.Credentials
		}
	}
	return c.current
}

// filesChanged passes over a file that is missing or empty, as one is while it is replaced.
func (c *fileCredentials) filesChanged() (changed bool) {
	for i, file := range c.files {
		if content, _ := os.ReadFile(file.path); len(content) > 0 && !bytes.Equal(content, file.content) {
			c.files[i].content = content
			changed = true
		}
	}
	return changed
}
