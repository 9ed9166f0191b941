package redislog

import (
	"crypto/x509"
	"net/url"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tollgate-ci/tollgate/internal/fault"
)

// badURL never quotes the URL: in one that is wrong, any part may be the password.
func badURL(why string) error {
	return fault.Usagef("the landing log's URL %s; write redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DB][?ca_file=PATH], and percent-encode any of @ / ? # %% within a part", why)
}

func parseURL(raw string) (*redis.Options, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Fragment != "" || strings.Contains(u.Path+u.RawQuery, "@") {
		return nil, badURL("is malformed")
	}
	if u.Scheme != "redis" && u.Scheme != "rediss" || u.Hostname() == "" {
		return nil, badURL("does not name a Redis host")
	}
	if password, _ := u.User.Password(); password == "" && u.User.Username() != "" {
		return nil, badURL("has a user but no password")
	}
	query, err := url.ParseQuery(u.RawQuery)
	caFile := query.Get("ca_file")
	if query.Del("ca_file"); err != nil || len(query) > 0 {
		return nil, badURL("has a parameter other than ca_file")
	}
	u.RawQuery = ""
	options, err := redis.ParseURL(u.String())
	if err != nil || options.DB < 0 {
		return nil, badURL("has a path that is not a database number")
	}
	if caFile == "" {
		return options, nil
	}
	if options.TLSConfig == nil {
		return nil, badURL("has ca_file, which needs rediss://")
	}
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fault.Usagef("the landing log's ca_file: %w; name a PEM file that you may read", err)
	}
	options.TLSConfig.RootCAs = x509.NewCertPool()
	if !options.TLSConfig.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fault.Usagef("the landing log's ca_file %s holds no certificate; name a PEM file", caFile)
	}
	return options, nil
}
