"""From a source of rates to answers: quantities, averages, uncertainty and forecasts."""
