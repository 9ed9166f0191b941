package cli

import (
	"github.com/spf13/cobra"

	"github.com/tollgate-ci/tollgate/internal/config"
	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/internal/service"
)

type tokenDocument struct {
	Name    string `json:"name"`
	File    string `json:"file"`
	Access  string `json:"access,omitempty"`
	Token   string `json:"token,omitempty"`
	Revoked bool   `json:"revoked,omitempty"`
}

func (a *app) tokenCommand() *cobra.Command {
	var list, file string
	var revoke bool
	cmd := &cobra.Command{Use: "token NAME", Short: "Make a token for `tollgate serve` and print it, once", Args: cobra.ExactArgs(1),
		Example: "  tollgate token ci --access read,write\n  tollgate token ci --revoke"}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if revoke == (list != "") {
			return fault.Usagef("say what the token may do, such as --access read,write,execute, or else --revoke it")
		}
		host, err := config.LoadHost(a.getenv)
		if err != nil {
			return err
		}
		doc := tokenDocument{Name: args[0], File: a.pathOr(file, service.DefaultTokens(host.ConfigDir)), Revoked: revoke}
		if revoke {
			if err := service.RevokeToken(cmd.Context(), doc.File, doc.Name); err != nil {
				return err
			}
			return report(a, doc, "revoked "+doc.Name+"\n")
		}
		access, err := service.ParseAccess(list)
		if err != nil {
			return fault.Usagef("--access %q %w", list, err)
		}
		doc.Access = access.String()
		if doc.Token, err = service.AddToken(cmd.Context(), doc.File, doc.Name, access); err != nil {
			return err
		}
		return report(a, doc, doc.Token+"\n")
	}
	cmd.Flags().StringVar(&list, "access", "", "what the token may do: a `LIST` from read, write and execute")
	cmd.Flags().BoolVar(&revoke, "revoke", false, "remove the token instead")
	cmd.Flags().StringVar(&file, "tokens", "", "the tokens `FILE` (default: tokens in the config directory)")
	return cmd
}
