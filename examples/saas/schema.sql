-- The app's own tables. `stripe-inbox schema` prints the inbox's.
CREATE TABLE accounts (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stripe_customer text NOT NULL UNIQUE,
    minutes_bought  bigint NOT NULL DEFAULT 0
);

CREATE TABLE purchases (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    account    bigint NOT NULL REFERENCES accounts,
    minutes    bigint NOT NULL,  -- negative for a refund, a lost dispute or a downgrade
    paid_with  text NOT NULL,    -- the Stripe invoice or Checkout session
    created_at timestamptz NOT NULL DEFAULT now()
);
