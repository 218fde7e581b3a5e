# frozen_string_literal: true

# Sidekiq's worker requires this file. Run by itself, it sends a job and waits for the result.

require 'sidekiq'

REDIS = { url: ENV.fetch('SEALKV_URL'), ssl_params: { ca_file: 'ca.crt' } }.freeze
Sidekiq.configure_server { |config| config.redis = REDIS }
Sidekiq.configure_client { |config| config.redis = REDIS }

# Leaves twice its number in a list.
class Double
  include Sidekiq::Job

  def perform(number)
    Sidekiq.redis { |redis| redis.rpush('results', number * 2) }
  end
end

if $PROGRAM_NAME == __FILE__
  Double.perform_async(21)
  result = Sidekiq.redis { |redis| redis.blpop('results', timeout: 30) }
  raise "the job gave #{result.inspect}" unless result == %w[results 42]
end
